import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")
os.environ.setdefault("RULEMELD_CACHE", str(Path(tempfile.gettempdir(), "rulemeld-test-cache")))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that docs/data.md describes."""
    if not os.environ.get("RULEMELD_DATA"):
        pytest.skip("RULEMELD_DATA does not name the folder of real data")
    return Path(os.environ["RULEMELD_DATA"]).resolve()

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")
os.environ.setdefault("RULEMELD_CACHE", str(Path(tempfile.gettempdir(), "rulemeld-test-cache")))

LONGEST = (
    "deployment/test_real_processes.py",
    "vision/test_visionlogic_runs.py",
    "vision/grounding/test_refinement.py",
    "strategies/test_meld.py",
    "docs/test_pages.py",
    "deployment/test_hospitals.py",
    "deployment/test_faults.py",
    "simulations/test_flower_engine.py",
    "examples/test_examples.py",
    "sweeps/test_on_ray.py",
)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public data sets that docs/data.md describes."""
    if not os.environ.get("RULEMELD_DATA"):
        pytest.skip("RULEMELD_DATA does not name the folder of real data")
    return Path(os.environ["RULEMELD_DATA"]).resolve()


def pytest_collection_modifyitems(items):
    """Start the longest files first, so that no worker is left with one when the others end."""
    folder = Path(__file__).parent
    place = {folder / name: number for number, name in enumerate(LONGEST)}
    items.sort(key=lambda item: place.get(item.path, len(place)))

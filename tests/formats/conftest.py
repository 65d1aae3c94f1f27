import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def samples(request, tmp_path, monkeypatch):
    """Work in a copy of the samples, whose paths are relative."""
    name = getattr(request.module, "SAMPLES", "v1")
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name(name), tmp_path / name))

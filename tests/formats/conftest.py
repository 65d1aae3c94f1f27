import shutil
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    """Work in a copy of the samples, whose paths are relative."""
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1"))

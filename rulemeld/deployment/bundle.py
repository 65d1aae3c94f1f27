"""The thin Flower app of a study. It holds no code: it names the installed rulemeld's apps."""

import tomllib
import zipfile
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import Any

SERVER_APP = "rulemeld.server.app:app"
CLIENT_APP = "rulemeld.clients.app:app"
_UNSET = (
    *("strategy", "rounds", "seed", "max-literals", "edits", "review"),
    *("resume", "overwrite", "report"),
)
_LONGEST_PROJECT_FILE = 1_000_000


def project(config: Path, sites: int, out: Path) -> dict[str, Any]:
    """Return the app's `pyproject.toml`. Flower lets `--run-config` set only the keys in it."""
    run_config = {"config": str(config), "sites": sites, "out": str(out)}
    return {
        "project": {
            "name": "rulemeld-study",
            "version": version("rulemeld"),
            "description": "Runs the rulemeld that is installed at the server and at each site.",
            "license": "Apache-2.0",
            "dependencies": [],
        },
        "tool": {
            "flwr": {
                "app": {
                    "publisher": "rulemeld",
                    "components": {"serverapp": SERVER_APP, "clientapp": CLIENT_APP},
                    "config": run_config | dict.fromkeys(_UNSET, ""),
                }
            }
        },
    }


def is_thin(bundle: bytes) -> bool:
    """Say whether a Flower app bundle names rulemeld's ClientApp and brings no code."""
    try:
        with zipfile.ZipFile(BytesIO(bundle)) as archive:
            names = archive.namelist()
            with archive.open("pyproject.toml") as file:
                project = tomllib.loads(file.read(_LONGEST_PROJECT_FILE).decode())
        client_app = project["tool"]["flwr"]["app"]["components"]["clientapp"]
    except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
        return False
    return client_app == CLIENT_APP and not any(name.endswith(".py") for name in names)

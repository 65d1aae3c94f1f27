"""Federated learning of short, readable logic rules.

The names in `__all__` are the public API. Every submodule is private.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rulemeld.api.run import Run, load
    from rulemeld.api.simulation import simulate
    from rulemeld.clients.app import make_client_app
    from rulemeld.errors import InputError, RunError
    from rulemeld.learners.base import Learner
    from rulemeld.learners.entropy import EntropyLearner
    from rulemeld.settings.loading import load_settings
    from rulemeld.strategies.ddt import Ddt
    from rulemeld.strategies.fedavg_logic import FedAvgLogic
    from rulemeld.strategies.lr_xfl import LrXfl
    from rulemeld.strategies.meld.strategy import Meld

# Each name is imported when first used, so that the command line starts quickly.
_HOMES = {
    "Ddt": "strategies.ddt",
    "EntropyLearner": "learners.entropy",
    "FedAvgLogic": "strategies.fedavg_logic",
    "InputError": "errors",
    "Learner": "learners.base",
    "LrXfl": "strategies.lr_xfl",
    "Meld": "strategies.meld.strategy",
    "Run": "api.run",
    "RunError": "errors",
    "load": "api.run",
    "load_settings": "settings.loading",
    "make_client_app": "clients.app",
    "simulate": "api.simulation",
}

__all__ = [
    "Ddt",
    "EntropyLearner",
    "FedAvgLogic",
    "InputError",
    "Learner",
    "LrXfl",
    "Meld",
    "Run",
    "RunError",
    "load",
    "load_settings",
    "make_client_app",
    "simulate",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rulemeld' has no attribute {name!r}")
    return resolve_name(f"rulemeld.{_HOMES[name]}:{name}")

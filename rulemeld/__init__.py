"""Federated learning of short, readable logic rules.

The names in `__all__` are the public API. Every submodule is private.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rulemeld.api.classifier import RuleClassifier as RuleClassifier
    from rulemeld.api.flower import FlowerStrategy as FlowerStrategy
    from rulemeld.api.flower import make_client_app as make_client_app
    from rulemeld.api.run import Run as Run
    from rulemeld.api.run import load as load
    from rulemeld.api.simulation import simulate as simulate
    from rulemeld.clients.channel_names import name_predicates as name_predicates
    from rulemeld.clients.explanation import explain as explain
    from rulemeld.clients.explanation import probe as probe
    from rulemeld.clients.gallery import ground as ground
    from rulemeld.errors import InputError as InputError
    from rulemeld.errors import RunError as RunError
    from rulemeld.learners.own import Learner as Learner
    from rulemeld.strategies.own import Sites as Sites

# Each name is imported when first used, so that the command line starts quickly.
_HOMES = {
    "FlowerStrategy": "api.flower",
    "InputError": "errors",
    "Learner": "learners.own",
    "RuleClassifier": "api.classifier",
    "Run": "api.run",
    "RunError": "errors",
    "Sites": "strategies.own",
    "explain": "clients.explanation",
    "ground": "clients.gallery",
    "load": "api.run",
    "make_client_app": "api.flower",
    "name_predicates": "clients.channel_names",
    "probe": "clients.explanation",
    "simulate": "api.simulation",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rulemeld' has no attribute {name!r}")
    return resolve_name(f"rulemeld.{_HOMES[name]}:{name}")


def __dir__() -> list[str]:
    return __all__

"""Federated learning of short, readable logic rules.

The names in `__all__` are the public API. Every submodule is private.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rulemeld.api.classifier import RuleClassifier as RuleClassifier
    from rulemeld.api.grounding.explanation import explain as explain
    from rulemeld.api.grounding.gallery import ground as ground
    from rulemeld.api.grounding.names import name_predicates as name_predicates
    from rulemeld.api.grounding.probing import probe as probe
    from rulemeld.api.run import Run as Run
    from rulemeld.api.run import load as load
    from rulemeld.api.simulation import simulate as simulate
    from rulemeld.api.site_data import site_data as site_data
    from rulemeld.clients.app import make_client_app as make_client_app
    from rulemeld.errors import InputError as InputError
    from rulemeld.errors import RunError as RunError
    from rulemeld.learners.base import Learner as Learner
    from rulemeld.learners.entropy import EntropyLearner as EntropyLearner
    from rulemeld.learners.entropy import net_inputs as net_inputs
    from rulemeld.learners.extraction import propose_rules as propose_rules
    from rulemeld.settings.loading import load_settings as load_settings
    from rulemeld.strategies.ddt import Ddt as Ddt
    from rulemeld.strategies.fedavg_logic import FedAvgLogic as FedAvgLogic
    from rulemeld.strategies.lr_xfl import LrXfl as LrXfl
    from rulemeld.strategies.meld.strategy import Meld as Meld

# Each name is imported when first used, so that the command line starts quickly.
_HOMES = {
    "Ddt": "strategies.ddt",
    "EntropyLearner": "learners.entropy",
    "FedAvgLogic": "strategies.fedavg_logic",
    "InputError": "errors",
    "Learner": "learners.base",
    "LrXfl": "strategies.lr_xfl",
    "Meld": "strategies.meld.strategy",
    "RuleClassifier": "api.classifier",
    "Run": "api.run",
    "RunError": "errors",
    "explain": "api.grounding.explanation",
    "ground": "api.grounding.gallery",
    "name_predicates": "api.grounding.names",
    "probe": "api.grounding.probing",
    "load": "api.run",
    "load_settings": "settings.loading",
    "make_client_app": "clients.app",
    "net_inputs": "learners.entropy",
    "propose_rules": "learners.extraction",
    "simulate": "api.simulation",
    "site_data": "api.site_data",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'rulemeld' has no attribute {name!r}")
    return resolve_name(f"rulemeld.{_HOMES[name]}:{name}")

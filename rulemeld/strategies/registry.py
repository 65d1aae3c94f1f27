"""The strategies by name."""

from rulemeld.errors import InputError, suggest
from rulemeld.strategies.base import RuleStrategy
from rulemeld.strategies.ddt import Ddt
from rulemeld.strategies.fedavg_logic import Centralised, FedAvgLogic
from rulemeld.strategies.lr_xfl import LrXfl
from rulemeld.strategies.meld.strategy import Meld

STRATEGIES: dict[str, type[RuleStrategy]] = {
    strategy.name: strategy for strategy in (Meld, LrXfl, FedAvgLogic, Ddt, Centralised)
}


def strategy_type(name: str) -> type[RuleStrategy]:
    if name not in STRATEGIES:
        raise InputError(f"There is no strategy {name!r}. {suggest(name, STRATEGIES)}")
    return STRATEGIES[name]

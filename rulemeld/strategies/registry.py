"""The strategies by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rulemeld.errors import InputError, suggest
from rulemeld.strategies.base import RuleStrategy
from rulemeld.strategies.ddt import Ddt
from rulemeld.strategies.fedavg_logic import Centralised, FedAvgLogic
from rulemeld.strategies.lr_xfl import LrXfl
from rulemeld.strategies.meld.strategy import Meld

STRATEGIES: dict[str, type[RuleStrategy]] = {
    strategy.name: strategy for strategy in (Meld, LrXfl, FedAvgLogic, Ddt, Centralised)
}

_guest: ContextVar[type[RuleStrategy] | None] = ContextVar("guest", default=None)


def strategy_type(name: str) -> type[RuleStrategy]:
    if (guest := _guest.get()) and guest.name == name:
        return guest
    if name not in STRATEGIES:
        raise InputError(f"There is no strategy {name!r}. {suggest(name, STRATEGIES)}")
    return STRATEGIES[name]


@contextmanager
def known_by_name(strategy: type[RuleStrategy]) -> Iterator[None]:
    """Within this block, and in this thread, settings may name a user's own strategy."""
    token = _guest.set(strategy)
    try:
        yield
    finally:
        _guest.reset(token)

"""The strategies by name. Each is imported only when chosen, so that help starts quickly."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rulemeld.errors import InputError, suggest

if TYPE_CHECKING:
    from rulemeld.strategies.base import RuleStrategy

STRATEGIES = {
    "meld": "rulemeld.strategies.meld.strategy:Meld",
    "lr-xfl": "rulemeld.strategies.lr_xfl:LrXfl",
    "fedavg-logic": "rulemeld.strategies.fedavg_logic:FedAvgLogic",
    "ddt": "rulemeld.strategies.ddt:Ddt",
    "centralised": "rulemeld.strategies.fedavg_logic:Centralised",
}

_guest: "ContextVar[type[RuleStrategy] | None]" = ContextVar("guest", default=None)


def strategy_type(name: str) -> type["RuleStrategy"]:
    if (guest := _guest.get()) and guest.name == name:
        return guest
    if name not in STRATEGIES:
        raise InputError(f"There is no strategy {name!r}. {suggest(name, STRATEGIES)}")
    return resolve_name(STRATEGIES[name])


@contextmanager
def known_by_name(strategy: type["RuleStrategy"]) -> Iterator[None]:
    """Within this block, and in this thread, settings may name a user's own strategy."""
    token = _guest.set(strategy)
    try:
        yield
    finally:
        _guest.reset(token)

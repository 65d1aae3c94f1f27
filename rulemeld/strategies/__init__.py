"""The server's algorithms, one to a file. They see the sites' answers, never their rows.

Each is imported only when chosen, so that help starts quickly.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from rulemeld.errors import InputError, suggest

if TYPE_CHECKING:
    from rulemeld.strategies.base import Strategy

STRATEGIES = {
    "meld": "rulemeld.strategies.meld.strategy:MELD",
    "scorecard": "rulemeld.strategies.scorecard.strategy:SCORECARD",
    "lr-xfl": "rulemeld.strategies.lr_xfl:LR_XFL",
    "fedavg-logic": "rulemeld.strategies.fedavg_logic:FEDAVG_LOGIC",
    "ddt": "rulemeld.strategies.ddt:DDT",
    "centralised": "rulemeld.strategies.fedavg_logic:CENTRALISED",
}


def find_strategy(name: str) -> "Strategy":
    """Return the built-in strategy of this name."""
    if name not in STRATEGIES:
        raise InputError(f"There is no strategy {name!r}. {suggest(name, STRATEGIES)}")
    return resolve_name(STRATEGIES[name])

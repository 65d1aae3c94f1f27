"""Of two classes, the one that figures, plots and points speak of."""

from collections.abc import Sequence

from rulemeld.logic.table import is_yes_no, yes_no_key


def event_of(classes: Sequence[str], majority: str, chosen: str | None = None) -> int | None:
    """Of two classes, the one to speak of: the chosen one, yes, or else the rarer in training."""
    if len(classes) != 2:
        return None
    if chosen is not None:
        return classes.index(chosen)
    if is_yes_no(classes):
        return int(yes_no_key(classes[1]) == "yes")
    return int(classes[0] == majority)

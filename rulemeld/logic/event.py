"""Of two classes, the one that figures, plots and points speak of."""

from collections.abc import Sequence

from rulemeld.errors import InputError
from rulemeld.logic.grammar import find_class
from rulemeld.logic.table import is_yes_no, yes_no_key
from rulemeld.logic.vocabulary import Vocabulary


def event_of(classes: Sequence[str], majority: str, chosen: str | None = None) -> int | None:
    """Of two classes, the one to speak of: the chosen one, yes, or else the rarer in training."""
    if len(classes) != 2:
        return None
    if chosen is not None:
        return classes.index(chosen)
    if is_yes_no(classes):
        return int(yes_no_key(classes[1]) == "yes")
    return int(classes[0] == majority)


def chosen_event(name: str | None, vocabulary: Vocabulary) -> str | None:
    """The class that the setting `event` names, as the vocabulary spells it."""
    if name is None:
        return None
    if len(vocabulary.classes) != 2:
        raise InputError("`event` chooses one of two classes, and this label has more.")
    return vocabulary.classes[find_class(name, vocabulary)]

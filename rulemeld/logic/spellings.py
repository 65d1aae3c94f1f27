"""Which spellings mean the same category, within a file and between sites."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rulemeld.logic.table import format_number, text_key

YES = frozenset({"yes", "y", "true", "t", "1", "ja", "oui", "si", "sí", "wahr", "vrai"})
NO = frozenset({"no", "n", "false", "f", "0", "nein", "non", "falsch", "faux"})


def category_key(name: str) -> str:
    """Case, spacing and a full stop do not count, and `1.0` is `1`. Leading zeros mark a code."""
    key = text_key(name).rstrip(".")
    whole, point, fraction = key.partition(".")
    if point and whole.removeprefix("-").isdecimal() and not fraction.strip("0"):
        return whole
    return key


def yes_no_key(name: str) -> str:
    key = category_key(name)
    return "yes" if key in YES else "no" if key in NO else key


def is_yes_no(names: Iterable[str]) -> bool:
    """Whether the names are nothing but spellings of yes and no."""
    keys = set(map(category_key, names))
    if keys >= {"f", "n"} or keys >= {"t", "y"}:
        return False  # single letters that are codes for something else
    return keys <= YES | NO


def key_for(names: Iterable[str]) -> Callable[[str], str]:
    """Return the function under which spellings of these categories coincide."""
    return yes_no_key if is_yes_no(names) else category_key


def distinct_names(spellings: Iterable[str], key: Callable[[str], str]) -> tuple[str, ...]:
    """Pick one spelling per category, and sort numbers by value and words by alphabet."""
    chosen: dict[str, str] = {}
    for name in sorted(set(spellings), key=lambda n: (n[:1].isdigit(), n.isupper(), len(n), n)):
        chosen.setdefault(key(name), name)
    return tuple(chosen[found] for found in sorted(chosen, key=_natural_order))


def as_number(name: str) -> float | None:
    """Return the number of which `name` is the plain spelling, if there is one."""
    try:
        return float(name) if format_number(float(name)) == name != "nan" else None
    except ValueError:
        return None


def as_labels(classes: Sequence[str]) -> NDArray[Any]:
    """Return the classes as Python users gave them: as numbers or Booleans, if all are."""
    if tuple(classes) == ("false", "true"):
        return np.array([False, True])
    numbers = [number for number in map(as_number, classes) if number is not None]
    if len(numbers) < len(classes):
        return np.array(classes, dtype=object)
    return np.array(numbers, dtype=int if all(map(float.is_integer, numbers)) else float)


def _natural_order(key: str) -> tuple[bool, float, str]:
    number = as_number(key)
    return number is None, number or 0.0, key

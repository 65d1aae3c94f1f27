"""The errors that users see as one message, without a traceback."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """A file, flag or setting is wrong. The command line exits with 2."""


class PrivateInputError(InputError):
    """Bad input at a site, of which `public` says what the server may know."""

    def __init__(self, message: str, public: str = "") -> None:
        super().__init__(message)
        self.public = public


class RunError(RuntimeError):
    """A run could not finish. The command line exits with 1."""


def listed(names: Sequence[str], most: int = 5) -> str:
    """The first few names, for a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more or "none"


def nearest(name: str, known: Iterable[str]) -> str | None:
    """Return the known name of which this one seems a misspelling, if there is one."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    return next(map(by_folded.get, get_close_matches(name.casefold(), by_folded, n=1)), None)


def suggest(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the nearest known name, or else lists the first few."""
    names = list(known)
    if (meant := nearest(name, names)) is not None:
        return f"Did you mean {meant!r}?"
    return f"Choose from {listed(names, 15)}." if names else "There is none."

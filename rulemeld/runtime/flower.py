"""Shorter waits than Flower's, whose fixed sleeps would make up most of an exchange."""

import time

_BRIEF = 0.05
FOR_THE_SUPERLINK = 0.2  # each poll costs it several milliseconds, and all nodes poll


class Pauses:
    """Sleep briefly just after work, and longer the longer nothing has happened."""

    def __init__(self, longest: float, shortest: float = _BRIEF) -> None:
        self.shortest = shortest
        self.longest = longest
        self.worked_at = time.monotonic()

    def note_work(self) -> None:
        self.worked_at = time.monotonic()

    def pause(self) -> None:
        idle = time.monotonic() - self.worked_at
        time.sleep(min(self.longest, self.shortest + idle / 4))


def retry_downloads_sooner() -> None:
    """Flower announces a message before it is uploaded, and then waits a second to try again."""
    from flwr.supercore.inflatable import inflatable_utils as objects

    for download in (objects.pull_objects, objects.pull_and_inflate_object_from_tree):
        download.__kwdefaults__ = {**(download.__kwdefaults__ or {}), "initial_backoff": _BRIEF}

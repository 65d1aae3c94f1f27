"""Python's garbage collector, in the processes that are rulemeld's own."""

import gc


def collect_garbage_rarely() -> None:
    """A search makes many small objects and hardly any cycles, so collections only cost time."""
    gc.set_threshold(100_000, 50, 100)

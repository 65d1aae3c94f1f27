"""Settings of the process that make many small computations quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController


@cache
def _blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep matrix products on one thread: ours are small, and then sum in a fixed order."""
    # threadpoolctl's own `limit` describes every library each time, which takes far longer.
    before = [(library, library.num_threads) for library in _blas_libraries()]
    for library, _ in before:
        library.set_num_threads(1)
    try:
        yield
    finally:
        for library, threads in before:
            library.set_num_threads(threads)


def collect_garbage_rarely() -> None:
    """A search makes many small objects and hardly any cycles, so collections only cost time."""
    gc.set_threshold(100_000, 50, 100)

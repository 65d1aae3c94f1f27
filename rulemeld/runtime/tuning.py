"""Settings of the process that make computations quicker."""

import atexit
import gc
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from threadpoolctl import LibController, ThreadpoolController

_CELLS_FOR_THREADS = 200_000

Item = TypeVar("Item")
Done = TypeVar("Done")


@cache
def _blas_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _cores() -> int:
    """As many as NumPy was allowed at first, which heeds OMP_NUM_THREADS and Ray's share."""
    return max((library.num_threads for library in _blas_libraries()), default=1)


def on_all_cores(work: Callable[[Item], Done], items: Iterable[Item], cells: int) -> list[Done]:
    """Map NumPy work over items, in threads if it touches enough `cells` to be worth them."""
    if cells < _CELLS_FOR_THREADS or _cores() == 1:
        return list(map(work, items))
    with ThreadPoolExecutor(_cores()) as threads:
        return list(threads.map(work, items))


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep matrix products on one thread: ours are small, and then sum in a fixed order."""
    _cores()  # read now, while it is not yet one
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
    atexit.register(gc.freeze)  # the last ones, at exit, take a tenth of a second

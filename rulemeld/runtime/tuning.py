"""Settings of the process that make many small computations quicker."""

import gc
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[object]:
    """Keep matrix products on one thread: ours are small, and then sum in a fixed order."""
    return _thread_pools().limit(limits=1, user_api="blas")


def collect_garbage_rarely() -> None:
    """A search makes many small objects and hardly any cycles, so collections only cost time."""
    gc.set_threshold(100_000, 50, 100)

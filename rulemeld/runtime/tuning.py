"""Matrix products on one thread: ours are small, and their sums then come in a fixed order.

Python's garbage collector, in the processes that are rulemeld's own.
"""

import gc
from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[object]:
    return _thread_pools().limit(limits=1, user_api="blas")


def collect_garbage_rarely() -> None:
    """A search makes many small objects and hardly any cycles, so collections only cost time."""
    gc.set_threshold(100_000, 50, 100)

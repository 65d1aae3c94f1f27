"""Matrix products on one thread: ours are small, and their sums then come in a fixed order."""

from contextlib import AbstractContextManager
from functools import cache

from threadpoolctl import ThreadpoolController

_thread_pools = cache(ThreadpoolController)


def one_thread() -> AbstractContextManager[object]:
    return _thread_pools().limit(limits=1, user_api="blas")

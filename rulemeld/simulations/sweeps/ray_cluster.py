"""Start Ray on this machine, or join a cluster that is running."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from rulemeld.errors import InputError
from rulemeld.runtime.processes import NO_PHONING_HOME, is_listening, short_scratch_folder

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_OBJECT_STORE_BYTES = 2**28  # on one machine only results pass through it
_PACKAGE = Path(__file__).parents[2]


@contextmanager
def joined(address: str | None, workers: int | None, tasks: int) -> Iterator[None]:
    """Without an address, Ray runs for the length of the block, with a worker for each core."""
    os.environ.update(NO_PHONING_HOME)
    os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")  # else Ray warns of a change
    if address is None:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # so it listens on loopback only
    import ray

    on_terminate = signal.getsignal(signal.SIGTERM)
    with ExitStack() as stack:
        if address is None:
            from ray._private.utils import get_num_cpus  # it heeds a container's limit

            scratch = stack.enter_context(short_scratch_folder())
            stack.callback(ray.shutdown)
            ray.init(
                "local",
                num_cpus=min(workers or int(get_num_cpus()), tasks),
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                _temp_dir=str(scratch / "ray"),  # Ray opens its own folder to every user
                **_QUIET,
            )
        else:
            _check_reachable(address)
            stack.callback(ray.shutdown)
            try:
                # The workers run this very code, so a strategy under development goes along.
                ray.init(address, runtime_env={"py_modules": [str(_PACKAGE)]}, **_QUIET)
            except (ConnectionError, RuntimeError, ValueError, ImportError) as error:
                raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from None
        signal.signal(signal.SIGTERM, on_terminate)  # Ray's own handler prints a stack trace
        yield


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not host or not port:
        raise InputError(
            f"--ray-address takes HOST:PORT, ray://HOST:PORT or auto, not {address!r}."
        )
    if not is_listening(port, host):
        raise InputError(f"No Ray cluster answers at {address}. Check it with `ray status`.")

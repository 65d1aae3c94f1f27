"""Keep a Ray that starts in this process on loopback, closed to other logins, and silent."""

import os
import secrets
import sys
from pathlib import Path


def confine_ray(*, is_local: bool) -> None:
    """Call this before `ray.init`. Ray reads its variables on import, which may be past."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if is_local:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # loopback, also on Linux
        if "RAY_AUTH_MODE" not in os.environ:  # only its children learn the token
            os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32))
    from ray._private import node, ray_constants
    from ray._raylet import Config

    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False  # it ships the whole working folder
    if is_local:
        ray_constants.ENABLE_RAY_CLUSTER = False
        Config.initialize("")  # reads the variables again
        # Without a dashboard, all that this server does is ask which cloud it is on.
        node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]


def confine_flowers_ray() -> None:
    """The same in Flower's simulation, which imports the ClientApp before it starts Ray.

    `RAY_ADDRESS` names a cluster of the user's own.
    """
    if Path(sys.argv[0]).stem == "flwr-simulation":
        confine_ray(is_local=os.environ.setdefault("RAY_ADDRESS", "local") == "local")

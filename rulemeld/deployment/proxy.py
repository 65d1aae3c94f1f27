"""HAProxy in front of the SuperLink, which would let anyone who reaches it submit a run."""

import os
import shutil

from rulemeld.errors import InputError

# Flower checks a node's signature on each of these. Left out: registering and unregistering.
NODE_ROUTES = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "pull-object",
    "push-object",
    "confirm-message-received",
)


def find_haproxy() -> str:
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/usr/local/sbin"])
    if program := shutil.which("haproxy", path=path):
        return program
    raise InputError(
        "HAProxy is not installed, and it guards the port that sites connect to. "
        "Install it, on Debian or Ubuntu with `apt-get install haproxy`."
    )


def configuration(listen: str, link_port: int) -> str:
    """Return HAProxy's configuration, with paths relative to a folder beside `tls/`."""
    routes = "\n".join(f"    acl node_route url /v1/fleet/{route}" for route in NODE_ROUTES)
    return f"""\
global
    maxconn 480
    ssl-default-bind-options ssl-min-ver TLSv1.3

defaults
    mode http
    timeout connect 10s
    timeout http-request 30s
    timeout client 10m
    timeout server 10m

frontend nodes
    bind {listen} ssl crt ../tls/server.pem
{routes}
    http-request deny unless METH_POST node_route
    default_backend superlink

backend superlink
    # Close idle connections before the SuperLink does, which it does after five seconds.
    server link 127.0.0.1:{link_port} ssl verify required ca-file ../tls/ca.crt pool-purge-delay 1s
"""

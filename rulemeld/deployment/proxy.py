"""HAProxy on a study's public port: it passes on the nodes' routes alone, and bounds strangers."""

import os
import resource
import shutil
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from rulemeld.deployment.invitation import split_address
from rulemeld.deployment.study import Study
from rulemeld.errors import InputError
from rulemeld.runtime import processes
from rulemeld.storage import write_atomically

# Flower checks a node's signature on each of these. Left out: registering and unregistering.
_NODE_ROUTES = (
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
_MOST_CONNECTIONS = 2000


def find_haproxy() -> str:
    """Return the program's path, also if it is in a folder that only root has on its PATH."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/usr/local/sbin"])
    if program := shutil.which("haproxy", path=path):
        return program
    raise InputError(
        "HAProxy is not installed, and it guards the port that sites connect to. "
        "Install it, on Debian or Ubuntu with `apt-get install haproxy`."
    )


@contextmanager
def running(study: Study, haproxy: str, link_port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Yield the proxy of the SuperLink on this loopback port, once it listens."""
    host, port = split_address(study.spec.listen)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {study.spec.listen}: {os.strerror(error.errno or 0)}. "
            f"Free the port, or change `listen` in {study.spec_file}."
        ) from None
    config = study.home / "haproxy.cfg"
    write_atomically(config, _configuration(study.spec.listen, link_port))
    with processes.running([haproxy, "-db", "-f", config], study.home, study.link_log) as process:
        processes.wait_for_port(port, process, study.link_log, host)
        yield process


def _configuration(listen: str, link_port: int) -> str:
    """Its paths are relative to a folder beside `tls/`."""
    routes = "\n".join(f"    acl node_route url /v1/fleet/{route}" for route in _NODE_ROUTES)
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    room = min(_MOST_CONNECTIONS, descriptors // 2 - 32)
    # Close idle connections before the SuperLink does, which it does after five seconds.
    link = f"127.0.0.1:{link_port} ssl verify required ca-file ../tls/ca.crt pool-purge-delay 1s"
    return f"""\
global
    maxconn {room}
    ssl-default-bind-options ssl-min-ver TLSv1.3

defaults
    mode http
    timeout connect 10s
    timeout http-request 10s
    timeout client 20s
    timeout server 10m

frontend nodes
    bind {listen} ssl crt ../tls/server.pem alpn http/1.1
    option http-buffer-request

    # An address is known once the SuperLink has accepted a signed request from it.
    stick-table type ipv6 size 100k expire 1h store gpt0,conn_cur
    tcp-request connection track-sc0 src,ipmask(32,64)
    http-response sc-set-gpt0(0) 1 if {{ status 200 }}
    acl known sc0_get_gpt0 eq 1
    tcp-request connection reject if !known {{ fe_conn gt {room // 10} }} {{ sc0_conn_cur gt 2 }}
    tcp-request connection reject if !known {{ fe_conn gt {room * 3 // 4} }}

{routes}
    http-request deny unless METH_POST node_route

    # A body has under 1 GB, and a stranger's under 10 KB. As a number, its length could overflow.
    http-request deny deny_status 400 unless {{ req.hdr_cnt(content-length) eq 1 }}
    http-request deny deny_status 413 if {{ req.hdr(content-length) -m len gt 9 }}
    http-request deny deny_status 413 if !known {{ req.hdr(content-length) -m len gt 4 }}
    use_backend sites if known
    default_backend strangers

backend sites
    server link {link}

backend strangers
    server link {link} maxconn 1
"""

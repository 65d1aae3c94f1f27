"""Run a study's SuperLink on loopback, with HAProxy as the only way in from the network.

The SuperLink would let anyone who reaches it submit a run. It keeps its state in memory: the study
folder records who is admitted, and a run's checkpoint its progress, so no database needs recovery.
"""

import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NoReturn

import httpx

from rulemeld.deployment.invitation import split_address
from rulemeld.deployment.study import Study
from rulemeld.errors import InputError
from rulemeld.progress import log
from rulemeld.protocol.roster import PublicKey
from rulemeld.runtime import processes, superlink
from rulemeld.runtime.superlink import Control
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


def serve(study: Study) -> NoReturn:
    """Serve until interrupted. Admissions take effect at once, and what dies is restarted."""
    while True:
        with Link.open(study) as link:
            log.info("Sites can connect to %s.", study.spec.address)
            link.watch()
        log.warning("The server stopped and is being restarted. See %s.", study.link_log)


def online_sites(study: Study) -> set[str]:
    """Return the names of the sites that are connected to the running server."""
    with closing(Control(study.home, study.authority)) as control:
        return control.online_nodes()


def is_up(study: Study) -> bool:
    """Say whether the study's SuperLink answers."""
    try:
        online_sites(study)
    except (OSError, httpx.HTTPError):
        return False
    return True


class Link:
    """A running SuperLink and its proxy."""

    def __init__(self, study: Study, control: Control) -> None:
        self._study = study
        self._control = control
        self._programs: list[subprocess.Popen[bytes]] = []
        self._node_ids: dict[bytes, int] = {}
        self._removed_keys: set[bytes] = set()

    @classmethod
    @contextmanager
    def open(cls, study: Study) -> Iterator["Link"]:
        """Serve for the length of a `with` block, to the sites that are admitted at its start."""
        haproxy = find_haproxy()
        options: processes.Command = [
            *("--ssl-certfile", study.certificate, "--ssl-keyfile", study.certificate),
            "--enable-supernode-auth",
        ]
        with ExitStack() as stack:
            stack.enter_context(study.serving())
            process, port = stack.enter_context(
                superlink.running(options, study.home, study.link_log, study.authority)
            )
            link = cls(study, stack.enter_context(closing(Control(study.home, study.authority))))
            link._register(study.sites())
            link._programs = [process, stack.enter_context(_proxy(study, haproxy, port))]
            yield link

    def watch(self) -> None:
        """Follow admissions and removals until one of the programs ends."""
        complaint = ""
        while all(program.poll() is None for program in self._programs):
            try:
                sites = self._study.sites()
                if any(site.pem in self._removed_keys for site in sites):
                    return  # only a new SuperLink takes a key for the second time
                self._register(sites)
            except (InputError, httpx.HTTPError) as error:
                if complaint != str(error):
                    complaint = str(error)
                    log.warning("The list of sites was not updated: %s", complaint)
            time.sleep(1)

    def _register(self, sites: list[PublicKey]) -> None:
        for key in self._node_ids.keys() - {site.pem for site in sites}:
            self._control.unregister(self._node_ids[key])
            del self._node_ids[key]
            self._removed_keys.add(key)
        for site in sites:
            if site.pem not in self._node_ids:
                self._node_ids[site.pem] = self._control.register(site.name, site.pem)


@contextmanager
def _proxy(study: Study, haproxy: str, link_port: int) -> Iterator[subprocess.Popen[bytes]]:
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
    write_atomically(config, _proxy_configuration(study.spec.listen, link_port))
    with processes.running([haproxy, "-db", "-f", config], study.home, study.link_log) as process:
        processes.wait_for_port(port, process, study.link_log, host)
        yield process


def find_haproxy() -> str:
    """Return the program's path, also if it is in a folder that only root has on its PATH."""
    path = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/usr/local/sbin"])
    if program := shutil.which("haproxy", path=path):
        return program
    raise InputError(
        "HAProxy is not installed, and it guards the port that sites connect to. "
        "Install it, on Debian or Ubuntu with `apt-get install haproxy`."
    )


def _proxy_configuration(listen: str, link_port: int) -> str:
    """Return HAProxy's configuration, with paths relative to a folder beside `tls/`."""
    routes = "\n".join(f"    acl node_route url /v1/fleet/{route}" for route in _NODE_ROUTES)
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

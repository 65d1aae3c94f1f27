"""Run a study's SuperLink on loopback, with HAProxy as the only way in from the network.

The SuperLink keeps its state in memory. The study folder is the record of who is admitted, and a
run's checkpoint is the record of its progress, so a restart has no database to recover.
"""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NoReturn

import httpx
from flwr.proto.control_pb2 import (
    ListNodesRequest,
    ListRunsRequest,
    RegisterNodeRequest,
    StopRunRequest,
    UnregisterNodeRequest,
)
from flwr.supercore.control import ControlHttpClient

from rulemeld.deployment import files, proxy
from rulemeld.deployment.invitation import split_address
from rulemeld.deployment.keys import PublicKey
from rulemeld.deployment.study import Study
from rulemeld.errors import InputError
from rulemeld.progress import log
from rulemeld.runtime import processes


def serve(study: Study) -> NoReturn:
    """Serve until interrupted. Admissions take effect at once, and what dies is restarted."""
    while True:
        with Link.open(study) as link:
            log.info("Sites can connect to %s.", study.terms.address)
            link.watch()
        log.warning("The server stopped and is being restarted. See %s.", study.link_log)


def online_sites(study: Study) -> set[str]:
    with _control(study) as control:
        nodes = control.ListNodes(ListNodesRequest()).nodes_info
    return {node.name for node in nodes if node.status == "online"}


def is_up(study: Study) -> bool:
    try:
        online_sites(study)
    except (OSError, httpx.HTTPError):
        return False
    return True


def stop_runs(study: Study) -> None:
    with _control(study) as control:
        for run_id, run in control.ListRuns(ListRunsRequest()).run_dict.items():
            if run.status.status != "finished":
                log.info("Stopping an earlier run that was still under way.")
                control.StopRun(StopRunRequest(run_id=run_id))


def _control(study: Study) -> ControlHttpClient:
    os.environ.update(processes.direct_loopback())
    address = processes.read_address(study.home)
    return ControlHttpClient.from_server_address(address, False, study.authority.read_bytes(), [])


class Link:
    """A running SuperLink and its proxy."""

    def __init__(self, study: Study, control: ControlHttpClient) -> None:
        self._study = study
        self._control = control
        self._programs: list[subprocess.Popen[bytes]] = []
        self._node_ids: dict[bytes, int] = {}
        self._removed_keys: set[bytes] = set()

    @classmethod
    @contextmanager
    def open(cls, study: Study) -> Iterator["Link"]:
        haproxy = proxy.find_haproxy()
        with ExitStack() as stack:
            stack.enter_context(study.serving())
            port = processes.free_port()
            processes.write_home(study.home, port, study.authority)
            link = cls(study, stack.enter_context(_control(study)))
            superlink = stack.enter_context(
                processes.running(_superlink(study, port), study.home, study.link_log)
            )
            processes.wait_for_port(port, superlink, study.link_log)
            link._register(study.sites())
            link._programs = [superlink, stack.enter_context(_proxy(study, haproxy, port))]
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
                if complaint != (complaint := str(error)):
                    log.warning("The list of sites was not updated: %s", complaint)
            time.sleep(1)

    def _register(self, sites: list[PublicKey]) -> None:
        for key in self._node_ids.keys() - {site.pem for site in sites}:
            self._control.UnregisterNode(UnregisterNodeRequest(node_id=self._node_ids[key]))
            del self._node_ids[key]
            self._removed_keys.add(key)
        for site in sites:
            if site.pem not in self._node_ids:
                request = RegisterNodeRequest(public_key=site.pem, name=site.name)
                self._node_ids[site.pem] = self._control.RegisterNode(request).node_id


def _superlink(study: Study, port: int) -> processes.Command:
    return [
        "flower-superlink",
        *("--host", "127.0.0.1", "--port", str(port)),
        *("--ssl-ca-certfile", study.authority),
        *("--ssl-certfile", study.certificate, "--ssl-keyfile", study.certificate),
        "--enable-supernode-auth",
        "--disable-runtime-dependency-installation",
    ]


@contextmanager
def _proxy(study: Study, haproxy: str, link_port: int) -> Iterator[subprocess.Popen[bytes]]:
    host, port = split_address(study.terms.listen)
    try:
        socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        ).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {study.terms.listen}: {os.strerror(error.errno or 0)}. "
            f"Free the port, or change `listen` in {study.terms_file}."
        ) from None
    config = study.home / "haproxy.cfg"
    files.write(config, proxy.configuration(study.terms.listen, link_port))
    with processes.running([haproxy, "-db", "-f", config], study.home, study.link_log) as process:
        processes.wait_for_port(port, process, study.link_log, host)
        yield process

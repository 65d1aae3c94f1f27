"""Run a study's SuperLink on loopback, with HAProxy as the only way in from the network.

The SuperLink keeps its state in memory: the study folder records who is admitted, and a run's
checkpoint its progress, so no database needs recovery.
"""

import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NoReturn

import httpx

from rulemeld.deployment import proxy
from rulemeld.deployment.study import Study
from rulemeld.errors import InputError
from rulemeld.progress import log
from rulemeld.protocol.roster import PublicKey
from rulemeld.runtime import processes, superlink
from rulemeld.runtime.superlink import Control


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
        haproxy = proxy.find_haproxy()
        study.check_certificate()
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
            link._programs = [process, stack.enter_context(proxy.running(study, haproxy, port))]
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

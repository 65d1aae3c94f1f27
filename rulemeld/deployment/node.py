"""Keep a site's SuperNode and its runner alive."""

import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import httpx
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from rulemeld.deployment import files, keys
from rulemeld.deployment.site import SiteFolder
from rulemeld.errors import InputError
from rulemeld.progress import log
from rulemeld.runtime import processes

_RETRY_SECONDS = 2
_SHORTEST_HEALTHY_LIFE = 10


def serve(site: SiteFolder) -> NoReturn:
    """Answer the study until interrupted, through restarts at either end."""
    with site.running():
        while True:
            _wait_for_welcome(site)
            log.info("%s is connected to %s.", site.name, site.invitation.address)
            started = time.monotonic()
            _run_until_one_ends(site)
            log.warning("The node stopped and is being restarted. See %s.", site.node_log)
            time.sleep(max(0, started + _SHORTEST_HEALTHY_LIFE - time.monotonic()))


def knock(site: SiteFolder) -> str | None:
    """Return why the server does not let the site in just now, or None if it does.

    The server takes a node that was killed for alive, and would turn its successor away for a
    minute. So this also signs the site's node off.
    """
    address = site.invitation.address
    try:
        with _fleet(site) as fleet:
            if not _sign_off_last_node(site, fleet):
                _learn_node_id(site, fleet)
    except httpx.HTTPStatusError as error:
        if error.response.status_code == httpx.codes.UNAUTHORIZED:
            return f"{address} does not accept this machine's time. Check both clocks."
        if error.response.status_code in (502, 503, 504):
            return f"The server at {address} is restarting."
        return f"{address} has not admitted this site's key. Send {site.public_key} to the lead."
    except httpx.TransportError as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            raise InputError(
                f"The server at {address} does not have the certificate that "
                f"{site.invitation_file} names ({error}). Ask the lead for the current invitation."
            ) from None
        return f"Nothing answers at {address} ({error})."
    return None


def _wait_for_welcome(site: SiteFolder) -> None:
    said = None
    while obstacle := knock(site):
        if obstacle != said:
            log.warning("%s Trying again until it works.", said := obstacle)
        time.sleep(_RETRY_SECONDS)


@contextmanager
def _fleet(site: SiteFolder) -> Iterator[FleetHttpClient]:
    os.environ.update(processes.direct_loopback())
    key = keys.read_private(site.private_key)
    signature = NodeAuthHttpInterceptor(key, key.public_key())
    authority = site.invitation.authority.encode()
    with FleetHttpClient.from_server_address(
        site.invitation.address, False, authority, [signature]
    ) as fleet:
        yield fleet


def _sign_off_last_node(site: SiteFolder, fleet: FleetHttpClient) -> bool:
    """Return whether the server still knows the site under the id that it last had."""
    with suppress(OSError, ValueError):
        try:
            node_id = int((site.home / "node-id").read_text())
            fleet.DeactivateNode(DeactivateNodeRequest(node_id=node_id))
        except httpx.HTTPStatusError as error:
            return error.response.status_code == httpx.codes.PRECONDITION_FAILED  # already off
        return True
    return False


def _learn_node_id(site: SiteFolder, fleet: FleetHttpClient) -> None:
    key = keys.PublicKey(site.name, keys.read_private(site.private_key).public_key())
    request = ActivateNodeRequest(public_key=key.pem, heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL)
    node_id = fleet.ActivateNode(request).node_id
    files.write(site.home / "node-id", str(node_id))
    fleet.DeactivateNode(DeactivateNodeRequest(node_id=node_id))


def _run_until_one_ends(site: SiteFolder) -> None:
    port = processes.free_port()
    secret, authority, config = (site.home / name for name in ("secret", "ca.crt", "node.toml"))
    files.write(secret, secrets.token_hex(32), secret=True)
    files.write(authority, site.invitation.authority)
    files.write_toml(config, site.node_config)
    supernode: processes.Command = [
        *_module("flower_supernode"),
        *("--superlink", site.invitation.address, "--root-certificates", authority),
        *("--auth-supernode-private-key", site.private_key, "--node-config", config),
        *("--isolation", "process", "--port", str(port), "--superexec-auth-secret-file", secret),
    ]
    with (
        processes.running(supernode, site.home, site.node_log) as node,
        processes.running(
            [*_module("runner"), str(port), secret], site.home, site.node_log
        ) as runner,
    ):
        while node.poll() is None and runner.poll() is None:
            time.sleep(0.25)


def _module(name: str) -> list[str]:
    return [sys.executable, "-P", "-m", f"rulemeld.deployment.{name}"]

"""Keep a site's SuperNode and its runner alive."""

import secrets
import time
from contextlib import closing
from typing import NoReturn

import httpx
import tomli_w

from rulemeld.deployment.inspection import inspect
from rulemeld.deployment.site import SiteFolder
from rulemeld.errors import InputError
from rulemeld.progress import log
from rulemeld.protocol.roster import PublicKey, read_private_key
from rulemeld.runtime import processes
from rulemeld.runtime.supernode import Fleet
from rulemeld.storage import write_atomically

_RETRY_SECONDS = 2
_SHORTEST_HEALTHY_LIFE = 10  # seconds; a node that dies at once is restarted no oftener


def serve(site: SiteFolder) -> NoReturn:
    """If the data fits, answer the study until interrupted, through restarts at either end."""
    inspect(site).require_usable()
    with site.running():
        while True:
            _wait_for_welcome(site)
            log.info("%s is connected to %s.", site.name, site.invitation.address)
            started = time.monotonic()
            _run_until_one_ends(site)
            log.warning("The node stopped and is being restarted. See %s.", site.node_log)
            time.sleep(max(0, started + _SHORTEST_HEALTHY_LIFE - time.monotonic()))


def _knock(site: SiteFolder) -> str | None:
    """Return why the server does not let the site in just now, or None if it does.

    The server takes a node that was killed for alive, and would turn its successor away for a
    minute. So this also signs the site's node off.
    """
    address = site.invitation.address
    try:
        _sign_off(site)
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
    while obstacle := _knock(site):
        if obstacle != said:
            log.warning("%s Trying again until it works.", obstacle)
            said = obstacle
        time.sleep(_RETRY_SECONDS)


def _sign_off(site: SiteFolder) -> None:
    """Sign off under the node's last id, or if the server does not know that, under a new one."""
    key = read_private_key(site.private_key)
    id_file = site.home / "node-id"
    with closing(Fleet(site.invitation.address, site.invitation.authority, key)) as fleet:
        try:
            fleet.sign_off(int(id_file.read_text()))
            return
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.PRECONDITION_FAILED:
                return  # it was off already
        except (OSError, ValueError):
            pass  # it has had no id yet
        node_id = fleet.sign_on(PublicKey(site.name, key.public_key()).pem)
        write_atomically(id_file, str(node_id))
        fleet.sign_off(node_id)


def _run_until_one_ends(site: SiteFolder) -> None:
    port = processes.free_port()
    secret, authority, config = (site.home / name for name in ("secret", "ca.crt", "node.toml"))
    write_atomically(secret, secrets.token_hex(32), secret=True)
    write_atomically(authority, site.invitation.authority)
    write_atomically(config, tomli_w.dumps(site.node_config))
    python = processes.PYTHON_MODULE
    runner: processes.Command = [*python, "rulemeld.deployment.runner", str(port), secret]
    supernode: processes.Command = [
        *(*python, "rulemeld.runtime.supernode"),
        *("--superlink", site.invitation.address, "--root-certificates", authority),
        *("--auth-supernode-private-key", site.private_key, "--node-config", config),
        *("--isolation", "process", "--port", str(port), "--superexec-auth-secret-file", secret),
    ]
    with (
        processes.running(supernode, site.home, site.node_log) as node,
        processes.running(runner, site.home, site.node_log) as client,
    ):
        while node.poll() is None and client.poll() is None:
            time.sleep(0.25)

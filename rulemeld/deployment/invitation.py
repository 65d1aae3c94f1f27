"""What a study's lead tells every site: where the server is, and what data the study expects."""

import ipaddress
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from rulemeld.clients.limits import INVITATION_VERSION
from rulemeld.deployment import files
from rulemeld.deployment.tls import fingerprint
from rulemeld.errors import InputError
from rulemeld.settings.loading import validate
from rulemeld.settings.policy import read_file
from rulemeld.settings.run import Section, Settings

_HEADING = "The lead gives this file to each site, for `rulemeld site create`. It holds no secret."
_HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}")


def split_address(address: str) -> tuple[str, int]:
    """Return the host and the port of `host:port`, or raise ValueError."""
    host, _, port = address.rpartition(":")
    problem = ValueError("should be HOST:PORT, such as study.example.org:9443")
    if not (port.isascii() and port.isdigit() and 0 < int(port) < 65_536):
        raise problem
    if _HOST_NAME.fullmatch(host):
        return host, int(port)
    try:
        return str(ipaddress.IPv6Address(host[1:-1] if host[:1] + host[-1:] == "[]" else "")), int(
            port
        )
    except ValueError:
        raise problem from None


class Terms(Section):
    """What the study's own `study.toml` and its invitations share."""

    address: str
    classes: tuple[str, ...] = ()
    columns: dict[str, Literal["number", "date", "text"]] = Field(default_factory=dict)

    @field_validator("address")
    @classmethod
    def _check_address(cls, address: str) -> str:
        split_address(address)
        return address


class Invitation(Terms):
    """`invitation.toml`. It holds no secret."""

    rulemeld: str
    authority: str
    settings: dict[str, Any]

    @staticmethod
    def read(path: Path) -> "Invitation":
        invitation = read_file(Invitation, path, INVITATION_VERSION)
        try:
            validate(Settings, invitation.settings)
        except InputError as error:
            raise InputError(f"{path}, from rulemeld {invitation.rulemeld}: {error}") from None
        return invitation

    def write(self, path: Path) -> None:
        files.write_versioned(path, self.model_dump(), INVITATION_VERSION, _HEADING)

    @property
    def run_settings(self) -> Settings:
        return validate(Settings, self.settings)

    @field_validator("authority")
    @classmethod
    def _check_certificate(cls, authority: str) -> str:
        try:
            fingerprint(authority)
        except ValueError:
            raise ValueError("should be a certificate in PEM format") from None
        return authority

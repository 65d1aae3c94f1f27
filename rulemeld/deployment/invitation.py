"""What a study's lead tells every site: where the server is, and what data the study expects."""

import ipaddress
import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, field_validator

from rulemeld.clients.terms import INVITATION_VERSION
from rulemeld.deployment import files
from rulemeld.deployment.credentials import certificate_fingerprint
from rulemeld.errors import InputError
from rulemeld.settings.loading import read_file, validate
from rulemeld.settings.run import Settings
from rulemeld.settings.tables import Section

_HEADING = "The lead gives this file to each site, for `rulemeld site create`. It holds no secret."
_HOST_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]{0,252}")


def split_address(address: str) -> tuple[str, int]:
    """Return the host and the port of `host:port` or `[IPv6]:port`, or raise ValueError."""
    host, _, port = address.rpartition(":")
    if port.isascii() and port.isdigit() and 0 < int(port) < 65_536:
        if _HOST_NAME.fullmatch(host):
            return host, int(port)
        if host.startswith("[") and host.endswith("]"):
            with suppress(ValueError):
                return str(ipaddress.IPv6Address(host[1:-1])), int(port)
    raise ValueError("should be HOST:PORT, such as study.example.org:9443")


def _checked_address(address: str) -> str:
    split_address(address)
    return address


Address = Annotated[str, AfterValidator(_checked_address)]


class SampleColumn(Section):
    """What a column was like in the lead's sample, as a model keeps it of its training rows."""

    values: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    quartiles: tuple[float, float, float] | None = None


class StudySpec(Section):
    """The address and the expected data, which `study.toml` and the invitation share."""

    address: Address
    classes: tuple[str, ...] = ()
    columns: dict[str, Literal["number", "date", "text"]] = Field(default_factory=dict)
    sample: dict[str, SampleColumn] = Field(default_factory=dict)


class Invitation(StudySpec):
    """`invitation.toml`. `rulemeld` is the lead's release, and `authority` the certificate.

    `earlier` are the settings of the study's other outcomes, to which sites hold runs likewise.
    """

    rulemeld: str
    authority: str
    settings: dict[str, Any]
    earlier: tuple[dict[str, Any], ...] = ()

    @staticmethod
    def read(path: Path) -> "Invitation":
        """Read one, and refuse it if this release does not know its settings."""
        invitation = read_file(Invitation, path, INVITATION_VERSION)
        try:
            for own in (invitation.settings, *invitation.earlier):
                validate(Settings, own)
        except InputError as error:
            raise InputError(f"{path}, from rulemeld {invitation.rulemeld}: {error}") from None
        return invitation

    def write(self, path: Path) -> None:
        """Store it with its format version."""
        files.write_versioned(
            path, self.model_dump(exclude_defaults=True), INVITATION_VERSION, _HEADING
        )

    @property
    def run_settings(self) -> Settings:
        """The settings to which a site holds every run."""
        return validate(Settings, self.settings)

    @property
    def other_labels(self) -> list[str]:
        """Those of the other outcomes."""
        return [str(own["label"]) for own in self.earlier if "label" in own]

    @property
    def fingerprint(self) -> str:
        """That of the study's certificate, for both ends to compare."""
        return certificate_fingerprint(self.authority)

    @field_validator("authority")
    @classmethod
    def _check_certificate(cls, authority: str) -> str:
        try:
            certificate_fingerprint(authority)
        except ValueError:
            raise ValueError("should be a certificate in PEM format") from None
        return authority

"""The key pair by which a SuperLink knows a site, in OpenSSH's formats."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from rulemeld.errors import InputError

_SITE_NAME = re.compile(r"\w[\w.-]{0,63}")
_LONGEST_KEY_FILE = 16_384


@dataclass(frozen=True)
class PublicKey:
    """A site's name and key. The name travels as the comment of the key's line."""

    name: str
    key: ec.EllipticCurvePublicKey

    @property
    def line(self) -> str:
        text = self.key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        return f"{text} {self.name}\n"

    @property
    def pem(self) -> bytes:
        """The form in which Flower registers a key."""
        return self.key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.pem).digest()[:16].hex(" ", 2)


def is_site_name(name: str) -> bool:
    return _SITE_NAME.fullmatch(name) is not None


def generate(name: str) -> tuple[str, PublicKey]:
    """Return the text of a new private key, and its public half."""
    key = ec.generate_private_key(ec.SECP384R1())
    text = key.private_bytes(
        Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return text.decode(), PublicKey(name, key.public_key())


def read_private(path: Path) -> ec.EllipticCurvePrivateKey:
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), password=None)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path}: not a site's private key. Restore it, or create the site anew.")
    return key


def read_public(path: Path) -> PublicKey:
    advice = "Ask the site for the .pub file that `rulemeld site create` wrote."
    try:
        with path.open("rb") as file:
            text = file.read(_LONGEST_KEY_FILE).decode("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {advice}") from None
    if "PRIVATE KEY" in text:
        raise InputError(f"{path}: this is a private key, which must stay at its site. {advice}")
    try:
        key = serialization.load_ssh_public_key(text.encode())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise InputError(f"{path}: not an ECDSA public key in OpenSSH's format. {advice}")
    name = "".join(text.split(maxsplit=2)[2:])
    if not is_site_name(name):
        raise InputError(f"{path}: the key's line must end with the site's name. {advice}")
    return PublicKey(name, key)

"""Who the sites are: each one's long-lived key, and the roster of those that a study has admitted.

Keys are in OpenSSH's formats.
"""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from rulemeld.errors import InputError

ROSTER = "roster.txt"  # in a study's folder, and in each site's
ROSTER_KEY = "roster"  # in Flower's run config, which brings its text to the sites
_SITE_NAME = re.compile(r"\w[\w.-]{0,63}")  # it also names the key's file


@dataclass(frozen=True)
class PublicKey:
    """A site's name and key. The name travels as the comment of the key's line."""

    name: str
    key: ec.EllipticCurvePublicKey

    @classmethod
    def parse(cls, line: str) -> "PublicKey":
        """The reverse of `line`. Raises ValueError with what is wrong."""
        try:
            key = serialization.load_ssh_public_key(line.encode())
        except (ValueError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, ec.EllipticCurvePublicKey):
            raise ValueError("not an ECDSA public key in OpenSSH's format")
        name = "".join(line.split(maxsplit=2)[2:])
        if not is_site_name(name):
            raise ValueError("the key's line must end with the site's name")
        return cls(name, key)

    @property
    def line(self) -> str:
        """The text of its `.pub` file."""
        text = self.key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
        return f"{text} {self.name}\n"

    @property
    def pem(self) -> bytes:
        """The form in which Flower registers a key."""
        return self.key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)

    @property
    def fingerprint(self) -> str:
        """A digest of the key."""
        return _spoken_digest(self.pem)

    def has_signed(self, statement: bytes, signature: bytes) -> bool:
        """Say whether `sign` made this signature with the private half."""
        try:
            self.key.verify(signature, statement, ec.ECDSA(hashes.SHA384()))
        except InvalidSignature:
            return False
        return True


class Roster:
    """The admitted sites' keys, by name. As text it is their `.pub` lines, in order."""

    def __init__(self, keys: Iterable[PublicKey]) -> None:
        listed = sorted(keys, key=lambda key: key.name)
        self.keys = {key.name: key for key in listed}
        self.text = "".join(key.line for key in listed)

    @classmethod
    def parse(cls, text: str) -> "Roster":
        """The reverse of `text`. Raises ValueError with what is wrong."""
        keys = [PublicKey.parse(line.strip()) for line in text.splitlines() if line.strip()]
        if not len({key.name for key in keys}) == len({key.pem for key in keys}) == len(keys):
            raise ValueError("a site or a key is listed twice")
        return cls(keys)

    @classmethod
    def read(cls, path: Path) -> "Roster | None":
        """Return the roster in a file, or None if there is no such file."""
        try:
            return cls.parse(path.read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: {error}. Ask the lead for the study's {ROSTER}.") from None

    @property
    def fingerprint(self) -> str:
        """One digest of all names and keys."""
        return _spoken_digest(self.text.encode())


def is_site_name(name: str) -> bool:
    """Say whether a name is safe both as a file's name and as a key's comment."""
    return _SITE_NAME.fullmatch(name) is not None


def read_private_key(path: Path) -> ec.EllipticCurvePrivateKey:
    """Read a site's `private.key`, or raise InputError."""
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), password=None)
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise InputError(f"{path}: not a site's private key. Restore it, or create the site anew.")
    return key


def sign(statement: bytes, key: ec.EllipticCurvePrivateKey) -> bytes:
    """Sign with a site's private key."""
    return key.sign(statement, ec.ECDSA(hashes.SHA384()))


def _spoken_digest(content: bytes) -> str:
    """A digest short enough to compare over the telephone."""
    return hashlib.sha256(content).digest()[:16].hex(" ", 2)

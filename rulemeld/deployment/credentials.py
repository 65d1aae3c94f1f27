"""How each end knows the other: the study's TLS certificates, and each site's key pair.

A study is its own certificate authority. Sites' keys are in OpenSSH's formats.
"""

import ipaddress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from rulemeld.errors import InputError
from rulemeld.progress import log
from rulemeld.protocol.roster import PublicKey
from rulemeld.storage import write_atomically

_CERTIFICATE_LIFETIME = timedelta(days=5 * 365)  # a new one means a new invitation
_LAST_DAYS = timedelta(days=60)
_LONGEST_KEY_FILE = 16_384  # the file comes from outside


@dataclass(frozen=True)
class Certificates:
    """PEM texts. The authority's key is thrown away, so nothing else can ever be signed."""

    authority: str
    server: str
    server_key: str

    def write(self, folder: Path) -> None:
        """Store them in a study's `tls/`."""
        folder.mkdir(exist_ok=True)
        write_atomically(folder / "ca.crt", self.authority)
        write_atomically(folder / "server.pem", self.server + self.server_key, secret=True)


def issue_certificates(host: str) -> Certificates:
    """Certify a server under its public host name, and on loopback for the lead's own commands."""
    authority_key = ec.generate_private_key(ec.SECP256R1())
    server_key = ec.generate_private_key(ec.SECP256R1())
    authority = (
        _draft("rulemeld study authority", authority_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_only_signs_certificates(), critical=True)
        .sign(authority_key, hashes.SHA256())
    )
    names = x509.SubjectAlternativeName(map(_name, dict.fromkeys([host, "127.0.0.1"])))
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(authority_key.public_key())
    server = (
        _draft("rulemeld study server", server_key)
        .add_extension(names, critical=False)
        .add_extension(issuer, critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(authority_key, hashes.SHA256())
    )
    return Certificates(
        authority.public_bytes(Encoding.PEM).decode(),
        server.public_bytes(Encoding.PEM).decode(),
        server_key.private_bytes(
            Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode(),
    )


def check_certificate(file: Path, host: str, advice: str) -> None:
    """Refuse a server's certificate that sites would refuse, and warn of one that soon ends."""
    try:
        certificate = x509.load_pem_x509_certificate(file.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{file} is missing or damaged. {advice}") from None
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    end, now = certificate.not_valid_after_utc, datetime.now(UTC)
    if _name(host) not in names:
        raise InputError(f"The study's certificate was not made for {host}. {advice}")
    if end < now:
        raise InputError(f"The study's certificate expired on {end:%Y-%m-%d}. {advice}")
    if end < now + _LAST_DAYS:
        log.warning("The study's certificate expires on %s. %s", end.date(), advice)


def certificate_fingerprint(certificate: str) -> str:
    """Return a digest short enough to compare over the telephone. Raises ValueError if no PEM."""
    digest = x509.load_pem_x509_certificate(certificate.encode()).fingerprint(hashes.SHA256())
    return digest[:16].hex(" ", 2)


def _draft(subject: str, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(_common_name(subject))
        .issuer_name(_common_name("rulemeld study authority"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + _CERTIFICATE_LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _common_name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _only_signs_certificates() -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )


def generate_key(name: str) -> tuple[str, PublicKey]:
    """Return the text of a new private key, and its public half."""
    key = ec.generate_private_key(ec.SECP384R1())
    text = key.private_bytes(
        Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return text.decode(), PublicKey(name, key.public_key())


def read_public_key(path: Path) -> PublicKey:
    """Read a site's `.pub` file, or raise InputError with what to ask the site for."""
    advice = "Ask the site for the .pub file that `rulemeld site create` wrote."
    try:
        with path.open("rb") as file:
            text = file.read(_LONGEST_KEY_FILE).decode("utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. {advice}") from None
    if "PRIVATE KEY" in text:
        raise InputError(f"{path}: this is a private key, which must stay at its site. {advice}")
    try:
        return PublicKey.parse(text)
    except ValueError as error:
        raise InputError(f"{path}: {error}. {advice}") from None

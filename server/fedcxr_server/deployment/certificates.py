"""The federation's own certificate authority, and the server's certificate."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedcxr.config.kit import CA_FILE, as_ip
from fedcxr.errors import ConfigError
from fedcxr.files import write_atomically

_CA_KEY_FILE = "ca.key"
_CA_DAYS = 3650


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError:
        raise ConfigError(f"{path} holds no certificate. Restore it from a copy.") from None


def certified_hosts(certificate: x509.Certificate) -> set[str]:
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return {str(name.value) for name in names}


def make_authority(folder: Path) -> None:
    key, name = ec.generate_private_key(ec.SECP384R1()), _name("fedcxr federation CA")
    certificate = (
        _builder(name, key, _CA_DAYS)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_key_usage(signs_certificates=True), critical=True)
        .sign(key, hashes.SHA384())
    )
    write_atomically(folder / _CA_KEY_FILE, _pem(key))
    write_atomically(folder / CA_FILE, certificate.public_bytes(serialization.Encoding.PEM))


def certify_server(authority: Path, hosts: Sequence[str], days: int, path: Path) -> None:
    """The key and its certificate share one file, so that a renewal replaces both at once."""
    try:
        signer = serialization.load_pem_private_key((authority / _CA_KEY_FILE).read_bytes(), None)
    except (FileNotFoundError, ValueError):
        signer = None
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise ConfigError(f"A new certificate needs {authority / _CA_KEY_FILE}. Put it back.")
    issuer = read_certificate(authority / CA_FILE)
    key = ec.generate_private_key(ec.SECP384R1())
    names = [x509.IPAddress(ip) if (ip := as_ip(host)) else x509.DNSName(host) for host in hosts]
    issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = (
        _builder(_name("fedcxr server"), key, days)
        .issuer_name(issuer.subject)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_key_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(issuer_id, critical=False)
        .sign(signer, hashes.SHA384())
    )
    write_atomically(path, certificate.public_bytes(serialization.Encoding.PEM) + _pem(key))


def _builder(
    subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))  # for a site whose clock is behind
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _key_usage(*, signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )

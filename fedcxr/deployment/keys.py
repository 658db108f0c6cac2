"""A site's key pair, in the form that Flower uses: P-384, stored as OpenSSH does."""

from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from fedcxr.errors import ConfigError
from fedcxr.files import write_atomically

PRIVATE_KEY_FILE = "site.key"
PUBLIC_KEY_FILE = "site.pub"


def make_key(kit: Path) -> ec.EllipticCurvePublicKey:
    key = ec.generate_private_key(ec.SECP384R1())
    private = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, serialization.NoEncryption())
    write_atomically(kit / PRIVATE_KEY_FILE, private)
    write_public_key(kit / PUBLIC_KEY_FILE, key.public_key())
    return key.public_key()


def write_public_key(path: Path, key: ec.EllipticCurvePublicKey) -> None:
    write_atomically(path, key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) + b"\n")


def read_public_key(path: Path) -> ec.EllipticCurvePublicKey:
    try:
        key = serialization.load_ssh_public_key(path.read_bytes().strip())
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePublicKey):
        raise ConfigError(
            f"{path} is not a site's public key. Give the {PUBLIC_KEY_FILE} that "
            "`fedcxr site keygen` wrote."
        )
    return key


def read_private_key(kit: Path) -> ec.EllipticCurvePrivateKey:
    path = kit / PRIVATE_KEY_FILE
    try:
        key = serialization.load_ssh_private_key(path.read_bytes(), None)
    except (FileNotFoundError, ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey):
        raise ConfigError(
            f"{path} is missing or damaged. Restore it, or make a key with `fedcxr site keygen` "
            f"and send {PUBLIC_KEY_FILE} to the coordinator."
        )
    if path.stat().st_mode & 0o077:  # Mail and zip files lose a file's mode.
        path.chmod(0o600)
    return key

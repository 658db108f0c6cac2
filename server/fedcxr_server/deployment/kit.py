"""The server's kit: its address, its certificate, a run's config and the sites' public keys."""

from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from fedcxr.bundle import file_name
from fedcxr.config.kit import CA_FILE, ServerSettings
from fedcxr.config.loading import read_yaml, validate
from fedcxr.deployment.keys import read_public_key
from fedcxr.errors import ConfigError
from fedcxr_server.deployment.certificates import read_certificate


class ServerKit:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings_file = path / "server.yaml"
        self.config_file = path / "config.yaml"
        self.identity_file = path / "server.pem"  # the certificate and its private key

    def settings(self) -> ServerSettings:
        if not self.settings_file.is_file():
            raise ConfigError(
                f"{self.path} is not a server's kit. Give KITS/server, from `fedcxr provision`."
            )
        values = read_yaml(self.settings_file)
        return validate(ServerSettings, values, self.path, self.settings_file)

    def key_file(self, site: str) -> Path:
        return self.path / "sites" / f"{file_name(site)}.pub"

    def revoked_file(self, site: str) -> Path:
        return self.key_file(site).with_suffix(".revoked")

    def public_keys(self) -> dict[str, EllipticCurvePublicKey]:
        """A damaged file shuts out its own site, and no other."""
        keys = {}
        for path in sorted(self.path.glob("sites/*.pub")):
            with suppress(ConfigError, FileNotFoundError):
                site, key = unquote(path.stem), read_public_key(path)
                if not self.has_revoked(site, key):
                    keys[site] = key
        return keys

    def has_revoked(self, site: str, key: EllipticCurvePublicKey) -> bool:
        """Holds also where a newer kit was copied over an older, leaving both files."""
        path = self.revoked_file(site)
        return path.exists() and read_public_key(path) == key

    def expiries(self) -> dict[str, float]:
        """When each certificate expires, in seconds since the epoch."""
        files = {"server": self.identity_file, "ca": self.path / CA_FILE}
        return {
            name: read_certificate(path).not_valid_after_utc.timestamp()
            for name, path in files.items()
        }

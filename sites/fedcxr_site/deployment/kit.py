"""A hospital's kit: its settings and key, and under them its audit log and runs."""

import ssl
from contextlib import suppress
from pathlib import Path

from fedcxr.config.kit import CA_FILE, INVITATION_FILE, SITE_FILE, Invitation, SiteSettings
from fedcxr.config.loading import read_yaml, validate
from fedcxr.errors import ConfigError


class SiteKit:
    def __init__(self, path: Path, data: Path | None = None) -> None:
        """`data` takes the place of the one in site.yaml."""
        self.path, self.runs = path, path / "runs"
        invitation, settings = path / INVITATION_FILE, path / SITE_FILE
        if not invitation.is_file():
            raise ConfigError(
                f"{path} is not a site's kit. Give the folder that the coordinator sent, "
                f"with {INVITATION_FILE} in it."
            )
        self.invitation = validate(Invitation, read_yaml(invitation), path, invitation)
        values = read_yaml(settings) | ({"data": data.absolute()} if data else {})
        self.settings = validate(SiteSettings, values, path, settings)

    def require_data(self) -> None:
        if self.settings.data is None:
            raise ConfigError(
                f"Say where the films are: set `data` in {self.path / SITE_FILE}, or give --data "
                "(to `fedcxr check`, give DATA)."
            )
        if not self.settings.data.exists():
            raise ConfigError(
                f"{self.settings.data} does not exist. Check --data, or `data` in {SITE_FILE}, "
                "which is relative to the kit."
            )

    def mark_latest(self, run: str) -> Path:
        """Point runs/latest at a finished run, where the file system has links."""
        with suppress(OSError):
            (self.runs / "latest").unlink(missing_ok=True)
            (self.runs / "latest").symlink_to(run, target_is_directory=True)
        return self.runs / run

    def trusted_certificates(self) -> bytes:
        """The federation's CA and the hospital's proxy's, and no public authority."""
        trusted = ""
        for path in filter(None, (self.path / CA_FILE, self.settings.proxy_ca)):
            try:
                content = path.read_bytes()
                is_pem = b"-----BEGIN" in content
                pem = (
                    content.decode("ascii", "ignore")
                    if is_pem
                    else ssl.DER_cert_to_PEM_cert(content)
                )
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
            except (OSError, ValueError):
                raise ConfigError(
                    f"{path} is missing, or holds no certificate. Put the CA's certificate there."
                ) from None
            trusted += pem + "\n"
        return trusted.encode()

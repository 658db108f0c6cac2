"""Making the kits, and bringing existing ones up to date. What a hospital owns is never touched."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey

from fedcxr.bundle import file_name
from fedcxr.config.data import DataSource
from fedcxr.config.kit import (
    CA_FILE,
    INVITATION_FILE,
    SITE_FILE,
    Invitation,
    ServerSettings,
    as_ip,
    endpoint,
)
from fedcxr.config.loading import validate
from fedcxr.config.policy import HospitalPolicy
from fedcxr.config.run import Config
from fedcxr.deployment.keys import PRIVATE_KEY_FILE, PUBLIC_KEY_FILE, make_key, write_public_key
from fedcxr.errors import ConfigError
from fedcxr.files import write_atomically
from fedcxr_server.deployment import certificates
from fedcxr_server.deployment.kit import ServerKit

_SITE_TEMPLATE = """\
# This file belongs to the hospital. Nothing that the server sends can change it.

# A table, or a folder with one sub-folder a class. Paths are relative to this file.
{data}
# columns: {{image: File, label: Diagnosis}}
# label_map: {{TB: tuberculosis}}

# The most that a run may do with this site's labels: train, evaluate-only or none.
labels: {labels}

# Left empty, every core is used.
threads: {threads}

# The CA certificate of a proxy that inspects TLS. The proxy itself is set in HTTPS_PROXY.
# proxy_ca: /etc/ssl/certs/hospital-proxy.pem

policy:
  # Nothing about fewer patients than this leaves.
  min_patients: {policy.min_patients}
  min_patients_per_scored_class: {policy.min_patients_per_scored_class}
  # Whether means and covariances of image features may leave, and up to what rank.
  feature_statistics: {feature_statistics}
  max_directions: {policy.max_directions}
  patients_per_direction: {policy.patients_per_direction}
  # The table columns by which patients may be counted and losses reported.
  group_columns: {group_columns}
"""


class Kits:
    """Each method yields a line for whatever it changed."""

    def __init__(self, path: Path, config: Config) -> None:
        self._path, self._config = path, config
        self._authority, self.server = path / "authority", ServerKit(path / "server")
        self._ca_file = self._authority / CA_FILE
        if not self._ca_file.exists() and self.server.settings_file.exists():
            self._ca_file = self.server.path / CA_FILE  # The authority is being kept elsewhere.
        if path.exists() and any(path.iterdir()) and not self._ca_file.exists():
            raise ConfigError(f"{path} is not empty, and holds no kits. Choose another --out.")

    def settings(
        self, address: str | None, listen: str | None, names: Sequence[str]
    ) -> ServerSettings:
        """What is not given stays as it was."""
        before = self.server.settings() if self.server.settings_file.exists() else None
        if not (address := address or (before.address if before else None)):
            raise ConfigError("--address is required: the HOST:PORT that hospitals will dial.")
        listen = listen or (before.listen if before and before.address == address else None)
        values = {"address": address, "listen": listen or address}
        kept = dict.fromkeys([*(before.names if before else ()), *names])
        settings = validate(ServerSettings, values | {"names": list(kept)}, self._path, "provision")
        host, port = endpoint(settings.address)
        ip = as_ip(host)
        if ip and ip.is_unspecified:
            raise ConfigError(f"Nobody can dial {host}. Give the name or IP that hospitals reach.")
        if listen or host == "localhost" or (ip and ip.is_loopback):
            return settings
        everywhere = "[::]" if ip and ip.version == 6 else "0.0.0.0"
        return settings.model_copy(update={"listen": f"{everywhere}:{port}"})

    def check_keys(self, own: Mapping[str, EllipticCurvePublicKey], revoke: Sequence[str]) -> None:
        known = self.server.public_keys()
        for site in own.keys() - self._config.sites.keys():
            raise ConfigError(f"--public-key: the config has no site {site!r}. Add it there first.")
        for site in revoke:
            if site not in known and not self.server.revoked_file(site).exists():
                raise ConfigError(f"--revoke: no site {site!r} has a key. See {', '.join(known)}.")
        for site, key in own.items():
            if self.server.has_revoked(site, key):
                raise ConfigError(f"The key given for {site} was revoked. It must make another.")
            if any(key == held for other, held in {**known, **own}.items() if other != site):
                raise ConfigError(
                    f"The key given for {site} is another site's. Each needs its own."
                )

    def write_server(
        self, settings: ServerSettings, values: Mapping[str, Any], days: int, *, renew: bool
    ) -> Iterator[str]:
        """`values` are the config as written, so that later overrides still move its defaults."""
        kit = self.server
        kit.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self._ca_file.exists():
            self._authority.mkdir(mode=0o700, exist_ok=True)
            certificates.make_authority(self._authority)
            yield f"Made the certificate authority, {self._authority}. Keep it off the server."
        hosts = [str(as_ip(h) or h) for h in (endpoint(settings.address).host, *settings.names)]
        if (
            renew
            or not kit.identity_file.exists()
            or set(hosts)
            - certificates.certified_hosts(certificates.read_certificate(kit.identity_file))
        ):
            certificates.certify_server(self._authority, hosts, days, kit.identity_file)
            yield f"Certified the server as {', '.join(hosts)} for {days} days."
        write_atomically(kit.path / CA_FILE, self._ca_file.read_bytes())
        write_atomically(kit.settings_file, _yaml(settings.model_dump(mode="json")))
        write_atomically(kit.config_file, _yaml(self._without_local_paths(values)))

    def revoke(self, sites: Sequence[str]) -> Iterator[str]:
        for site in sites:
            if self.server.key_file(site).exists():
                self.server.key_file(site).replace(self.server.revoked_file(site))
                yield f"Revoked the key of {site}."

    def write_site(
        self, site: str, address: str, own_key: EllipticCurvePublicKey | None
    ) -> Iterator[str]:
        config, kit = self._config, self._path / "sites" / file_name(site)
        registered = self.server.key_file(site)
        if own_key:
            write_public_key(registered, own_key)
            self._drop_replaced_key(kit, registered)
            yield f"Registered the key that {site} made."
        elif not registered.exists() and self.server.revoked_file(site).exists():
            yield f"{site} is revoked. Register a new key with --public-key to let it back in."
            return
        elif registered.exists() and not kit.exists():
            return  # It has been handed over.
        kit.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not registered.exists():
            write_public_key(registered, make_key(kit))
        invitation = Invitation(
            site=site,
            address=address,
            classes=config.task.classes,
            image_size=config.model.image_size,
            volume=config.model.volume,
            split=config.split,
            seed=config.seed,
        )
        write_atomically(kit / INVITATION_FILE, _yaml(invitation.model_dump(mode="json")))
        write_atomically(kit / CA_FILE, self._ca_file.read_bytes())
        if not (kit / SITE_FILE).exists():
            write_atomically(kit / SITE_FILE, self._site_file(site))
            yield f"Made the kit of {site}, {kit}."

    @staticmethod
    def _drop_replaced_key(kit: Path, registered: Path) -> None:
        public = kit / PUBLIC_KEY_FILE
        if public.exists() and public.read_bytes() != registered.read_bytes():
            (kit / PRIVATE_KEY_FILE).unlink(missing_ok=True)
            public.unlink()

    def _site_file(self, site: str) -> str:
        config = self._config
        policy = HospitalPolicy.model_validate(config.policy.model_dump(exclude_none=True))
        data = config.sites[site].model_dump(
            mode="json", include=set(DataSource.model_fields), exclude_defaults=True
        )
        return _SITE_TEMPLATE.format(
            data=_yaml(data).strip() if data else "data:",
            labels=config.sites[site].labels,
            threads=config.simulation.threads or "",
            policy=policy,
            feature_statistics=str(policy.feature_statistics).lower(),
            group_columns=yaml.safe_dump(list(policy.group_columns), default_flow_style=True)[:-1],
        )

    def _without_local_paths(self, values: Mapping[str, Any]) -> dict[str, Any]:
        config, values = self._config, dict(values)
        values["sites"] = {
            name: site.model_dump(exclude=set(DataSource.model_fields), exclude_defaults=True)
            for name, site in config.sites.items()
        }
        if isinstance(weights := config.model.weights, Path):
            copy = self.server.path / f"weights{weights.suffix}"
            write_atomically(copy, weights.read_bytes())
            values["model"] = {**values["model"], "weights": copy.name}
        return {key: value for key, value in values.items() if key not in ("policy", "simulation")}


def _yaml(values: Mapping[str, Any]) -> str:
    return yaml.safe_dump(dict(values), sort_keys=False, allow_unicode=True)

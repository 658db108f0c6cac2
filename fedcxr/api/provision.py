"""Making the kits with which a server and its hospitals know each other."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from fedcxr.config.loading import load_config, read_yaml
from fedcxr.errors import ConfigError


def provision(
    config: str | Path,
    *,
    out: str | Path,
    address: str | None = None,
    listen: str | None = None,
    names: Sequence[str] = (),
    public_keys: Mapping[str, str | Path] | None = None,
    revoke: Sequence[str] = (),
    renew: bool = False,
    days: int = 365,
) -> list[str]:
    """Write `out/server` and `out/sites/NAME`, and return a line for each change.

    Run again on the same `out`, it adds the config's new sites and keeps every existing key.
    `public_keys` maps sites that made their own key to their site.pub.
    """
    settings = load_config(Path(config))
    for name, site in settings.sites.items():
        if site.is_pooled:
            raise ConfigError(
                f"`sites.{name}` splits a pooled table, which only a simulation can. "
                "List each hospital under `sites`."
            )
    if not 0 < days <= 3650:
        raise ConfigError("--days must be between 1 and 3650.")

    from fedcxr.deployment.keys import read_public_key
    from fedcxr_server.deployment.provisioning import Kits

    kits = Kits(Path(out), settings)
    server = kits.settings(address, listen, names)
    own = {name: read_public_key(Path(path)) for name, path in (public_keys or {}).items()}
    kits.check_keys(own, revoke)
    changes = [*kits.write_server(server, read_yaml(Path(config)), days, renew=renew)]
    changes += kits.revoke(revoke)
    for name in settings.sites:
        changes += kits.write_site(name, server.address, own.get(name))
    return changes

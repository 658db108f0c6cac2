"""Running and checking a hospital's client."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedcxr.errors import FedcxrError
from fedcxr_site.deployment.kit import SiteKit

if TYPE_CHECKING:
    from fedcxr_site.deployment.doctor import Finding


def start_site(
    kit: str | Path,
    *,
    data: str | Path | None = None,
    stay: bool = False,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
) -> None:
    """Take part in the server's run, or with `stay` in run after run. Call from the main thread."""
    site = SiteKit(Path(kit), Path(data) if data else None)
    site.require_data()

    from fedcxr_site.deployment.service import Service

    Service(site, stay=stay).run((metrics_port, metrics_host))


def examine_site(kit: str | Path, *, data: str | Path | None = None) -> Iterator["Finding"]:
    """Check the way to the server, the device, the disk and the data, one after another."""
    site = SiteKit(Path(kit), Path(data) if data else None)

    from fedcxr.api.check import check_kit
    from fedcxr_site.deployment.doctor import examine

    return examine(site, partial(check_kit, kit, data))


def audit_log(kit: str | Path) -> Iterator[dict[str, Any] | None]:
    """Every release from this kit, oldest first. None stands for a line that cannot be read."""
    from fedcxr_site.audit import read_log

    return read_log(SiteKit(Path(kit)).path)


def make_site_key(kit: str | Path, *, replace: bool = False) -> Path:
    """Make a key pair in `kit`, and return the public half's file."""
    from fedcxr.deployment.keys import PRIVATE_KEY_FILE, PUBLIC_KEY_FILE, make_key

    folder = Path(kit)
    if (folder / PRIVATE_KEY_FILE).exists() and not replace:
        raise FedcxrError(
            f"{folder} has a key. Give --replace to make another; the server will refuse it "
            "until the coordinator has registered it."
        )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    make_key(folder)
    return folder / PUBLIC_KEY_FILE

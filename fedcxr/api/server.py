"""Running, watching and stopping the server of a real federation."""

import json
import os
import signal
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedcxr.config.kit import ServerSettings, endpoint
from fedcxr.config.loading import load_config, read_yaml, validate
from fedcxr.errors import FedcxrError

if TYPE_CHECKING:
    from fedcxr_server.deployment.status import Status

_STOP_SECONDS = 30


def start_server(
    kit: str | Path,
    *,
    out: str | Path,
    config: str | Path | None = None,
    overrides: Sequence[str] = (),
    listen: str | None = None,
    trial: bool = False,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
) -> dict[str, Any]:
    """Serve the run in `out` until it ends, in this process, and return its summary.

    A run that was interrupted continues. One that some site missed the end of is served to it.
    """
    from fedcxr_server.deployment.kit import ServerKit
    from fedcxr_server.run_folder import open_run

    server = ServerKit(Path(kit))
    values = server.settings().model_dump() | ({"listen": listen} if listen else {})
    where = endpoint(validate(ServerSettings, values, server.path, "--listen").listen)
    if config is None:
        overrides = [*_without_later_sites(server.config_file, Path(out)), *overrides]
    overrides = [*overrides, *["rounds=1"] * trial]
    settings = load_config(config or server.config_file, overrides, run=Path(out))
    with open_run(Path(out).resolve(), settings, resume=None) as folder:
        summary = folder.summary()
        if summary is None or summary.get("unfinished_sites"):
            from fedcxr_server.deployment.service import Service

            Service(server, folder, trial=trial).run(where, (metrics_port, metrics_host))
            summary = folder.summary()
    assert summary is not None
    return summary


def _without_later_sites(config: Path, run: Path) -> list[str]:
    """Overrides, so that a site provisioned during a run does not keep that run from resuming."""
    from fedcxr_server.run_folder import sites_of

    began, sites = sites_of(run), read_yaml(config).get("sites")
    if not (began and isinstance(sites, dict) and began < sites.keys()):
        return []
    kept = {name: site for name, site in sites.items() if name in began}
    return [f"sites={json.dumps(kept, ensure_ascii=False)}"]


def server_status(run: str | Path) -> "Status":
    from fedcxr_server.deployment.status import Status

    return Status.load(Path(run))


def stop_server(run: str | Path) -> bool:
    """Stop the server of `run` and wait for it. False if none was running."""
    status = server_status(run)
    if (process := status.process()) is None:
        return False
    try:
        os.kill(process.pid, signal.SIGTERM)
    except ProcessLookupError:
        return False
    until = time.monotonic() + _STOP_SECONDS
    while status.process():
        if time.monotonic() > until:
            raise FedcxrError(f"Process {status.pid} has not stopped. Killing it loses no round.")
        time.sleep(0.1)
    return True

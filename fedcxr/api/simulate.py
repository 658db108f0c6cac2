"""Running a federation of simulated hospitals."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedcxr.config.loading import Overrides, load_config
from fedcxr.config.run import Modality
from fedcxr.errors import ConfigError
from fedcxr.experiments.pooled import split_pooled


@dataclass(frozen=True)
class Run:
    """A finished run. It can be given wherever a run's folder is asked for."""

    path: Path
    summary: dict[str, Any]

    def __fspath__(self) -> str:
        return str(self.path)


def simulate(
    config: str | Path | Mapping[str, Any] | None = None,
    *,
    out: str | Path | None = None,
    overrides: Overrides = (),
    demo: Modality = "xray",
    resume: bool = False,
    ray_address: str | None = None,
    progress: bool = False,
    metrics_port: int | None = None,
    metrics_host: str = "127.0.0.1",
) -> Run:
    """Train on Ray and write the run to `out`, by default a new folder under `runs/`.

    `config` is a YAML file or a mapping with the same keys. Left out, it is that of the `demo`,
    or with `resume` the run's own. `overrides` maps dotted keys to values, or lists `key=value`
    strings.
    """
    if resume and out is None:
        raise ConfigError("--resume needs --out, the folder of the run to continue.")
    name = Path(config).stem if isinstance(config, str | Path) else "run" if config else "demo"
    path = Path(out or Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")).resolve()
    if config is None and resume:
        config = path / "config.yaml"
    elif config is None:
        from fedcxr.experiments.demo import demo_config

        config = demo_config(demo)
    settings = split_pooled(load_config(config, overrides, run=path if resume else None))

    from fedcxr.api.progress import progress_bar
    from fedcxr.deployment.exporter import exporting
    from fedcxr.experiments.preload import warmed_up
    from fedcxr.experiments.simulation import fit_to_machine, require_data, run_simulation
    from fedcxr_server.monitor import Monitor
    from fedcxr_server.roster import Roster
    from fedcxr_server.run_folder import open_run

    require_data(settings)
    with open_run(path, fit_to_machine(settings), resume=resume) as folder:
        if (summary := folder.summary()) is None:
            with progress_bar(settings.rounds, shown=progress) as observe:
                roster = Roster(settings.sites)
                monitor = Monitor(folder, roster, observe)
                with (
                    exporting(monitor.collect, metrics_port, metrics_host),
                    warmed_up(folder.config.model, folder.config.simulation.workers, ray_address),
                ):
                    summary = run_simulation(folder, monitor.observe, ray_address, roster)
    return Run(path, summary)

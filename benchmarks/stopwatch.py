"""Timing a command and all that it starts, where it can reach nothing but its own loopback."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HUB_CACHE

# FLARE's simulator listens on every interface, and has no setting for it. The process namespace
# keeps orphans in the tree, and ends them with it.
_ISOLATED = (
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"),
)
_TICK_SECONDS, _TICKS_A_SAMPLE = 0.05, 4


@contextmanager
def fresh_environment() -> Iterator[dict[str, str]]:
    """No cache but the encoder's weights, no tuning from the shell, and no calls home."""
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        # With this file in HOME, Ray does not ask cloud metadata services where it is running.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        kept = ("PATH", "PYTHONPATH", "LANG", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
        yield {name: os.environ[name] for name in kept if name in os.environ} | {
            "HOME": home,
            "RAY_TMPDIR": home,
            "HF_HUB_CACHE": HF_HUB_CACHE,
            "HF_HUB_OFFLINE": "1",
            "FLWR_TELEMETRY_ENABLED": "0",
            "FLWR_DISABLE_UPDATE_CHECK": "1",
            "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_worker_niceness": "0",  # Or other work on the machine would starve Flower alone.
        }


def time_command(
    command: Sequence[str | Path],
    folder: Path,
    environment: Mapping[str, str],
    is_done: Callable[[], bool] = lambda: False,
) -> dict[str, float]:
    """Run in `folder` until the command exits or `is_done`, which is asked at every tick.

    CPU seconds are sampled, since Ray kills its workers and the kernel then credits nobody.
    """
    cpu: dict[psutil.Process, float] = {}
    loads, ticks, started = [os.getloadavg()[0]], 0, time.time()
    with (folder / "output.txt").open("w") as output:
        root = psutil.Popen(
            [*_ISOLATED, *command], cwd=folder, env=environment, stdout=output, stderr=output
        )
    try:
        while root.poll() is None and not is_done():
            if (ticks := ticks + 1) % _TICKS_A_SAMPLE == 0:
                loads.append(os.getloadavg()[0])
                for process in root.children(recursive=True):
                    with suppress(psutil.NoSuchProcess):
                        cpu[process] = sum(process.cpu_times()[:2])
            time.sleep(_TICK_SECONDS)
        wall = time.time() - started
        if root.returncode:
            raise subprocess.CalledProcessError(root.returncode, f"see {folder / 'output.txt'}")
    finally:
        with suppress(psutil.NoSuchProcess):
            root.kill()
        root.wait()
    load = sum(loads) / len(loads)
    return {"launched": started, "wall": wall, "cpu": sum(cpu.values()), "load": load}

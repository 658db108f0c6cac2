"""Timing a command and all that it starts, where it can reach nothing but its own loopback."""

import os
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

# FLARE's simulator listens on every interface, and has no setting for it. The process namespace
# keeps orphans in the tree, and ends them with it.
_ISOLATED = (
    *("setpriv", "--pdeathsig", "KILL"),
    *("unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"),
    *("sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"),
)
_TICK_SECONDS, _TICKS_A_SAMPLE = 0.05, 4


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

"""Running a command in a child process, and starting it again whenever it crashes."""

import errno
import logging
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import NoReturn

from fedcxr.errors import FedcxrError

logger = logging.getLogger(__name__)

_SUPERVISOR = "FEDCXR_SUPERVISOR"
_NEEDS_A_PERSON = 78  # EX_CONFIG: starting again would fail again
_CRASHED = 70
_MAX_CRASHES, _STEADY_SECONDS, _MAX_PAUSE = 20, 600, 60
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def supervisor_pid() -> int:
    """The process to signal for a clean stop."""
    return int(os.environ.get(_SUPERVISOR) or os.getpid())


def supervised(arguments: Sequence[str], job: Callable[[], None]) -> int:
    """Run `fedcxr ARGUMENTS` as a child, in which this same call does the `job`."""
    if _SUPERVISOR in os.environ:
        _work(job)
    stopping = threading.Event()
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda *_: stopping.set())
    crashes = 0
    while True:
        started = time.monotonic()
        status = _watch([sys.executable, "-P", "-m", "fedcxr", *arguments], stopping)
        if status in (0, _NEEDS_A_PERSON) and not stopping.is_set():
            return int(status != 0)
        crashes = 1 if time.monotonic() - started > _STEADY_SECONDS else crashes + 1
        if crashes > _MAX_CRASHES:
            raise FedcxrError(f"Gave up after {_MAX_CRASHES} restarts. The cause is logged above.")
        pause = min(2 ** (crashes - 1), _MAX_PAUSE)
        if not stopping.is_set():
            logger.warning("The worker ended with status %d. Restarting in %d s.", status, pause)
        if stopping.wait(pause):
            logger.info("Stopped. The same command continues from the last completed round.")
            return 0


def _watch(command: list[str], stopping: threading.Event) -> int:
    environment = os.environ | {_SUPERVISOR: str(os.getpid())}
    # In a session of its own, so that Ctrl-C reaches the supervisor alone.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, env=environment, start_new_session=True
    ) as child:
        while child.poll() is None:
            if stopping.wait(0.1):
                child.kill()  # Every file is replaced whole, so no moment is a bad one.
        return child.returncode


def _work(job: Callable[[], None]) -> NoReturn:
    threading.Thread(target=_end_with_supervisor, daemon=True).start()
    status = 0
    try:
        job()
    except (FedcxrError, OSError) as error:
        may_pass = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = ". Free some space; nothing is lost." if may_pass else ""
        status = _CRASHED if may_pass else _NEEDS_A_PERSON
        print(f"error: {error}{advice}", file=sys.stderr)
    except SystemExit:  # Flower's way of giving up on a connection
        status = _CRASHED
    except BaseException:
        status = _CRASHED
        traceback.print_exc()
    finally:
        try:
            sys.stdout.flush()
        finally:
            os._exit(status)  # Flower's threads may be waiting on a peer that has gone.


def _end_with_supervisor() -> None:
    """The pipe closes however the supervisor ends, so no worker is left holding a port."""
    os.read(0, 1)
    os._exit(_CRASHED)

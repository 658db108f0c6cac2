"""A federation of real processes on this machine, driven through the installed command."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml

import fedcxr

FEDCXR = str(Path(sys.executable).with_name("fedcxr"))
DEPLOY = Path(__file__).parents[2] / "deploy"
PATIENCE = 400  # seconds; only a failing test waits this long


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def eventually(condition, what="a condition"):
    until = time.monotonic() + PATIENCE
    while not (outcome := condition()):
        assert time.monotonic() < until, f"waited in vain for {what}"
        time.sleep(0.1)
    return outcome


def without_proxies(**more):
    return {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")} | more


def command(*arguments, **environment):
    line = [FEDCXR, *map(str, arguments)]
    done = subprocess.run(line, capture_output=True, text=True, env=without_proxies(**environment))
    assert "Traceback" not in done.stderr, done.stderr
    return done


class Process(subprocess.Popen):
    def __init__(self, line, log, **environment):
        self._log = log
        with log.open("wb") as file:
            super().__init__(
                list(map(str, line)), stdout=file, stderr=file, env=without_proxies(**environment)
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def worker(self):
        (child,) = psutil.Process(self.pid).children()
        return child

    def says(self, text):
        eventually(lambda: text in self.log or self.poll() is not None, repr(text))
        assert text in self.log, self.log

    def ends(self, status=0, tracebacks=0):
        assert self.wait(PATIENCE) == status, self.log
        assert self.log.count("Traceback") == tracebacks, self.log


class Deployment:
    def __init__(self, folder, config, host="127.0.0.1"):
        self.folder, self.config, self.port = folder, config, free_port()
        self.kits, self.run, self.config_file = folder / "kits", folder / "run", folder / "c.yaml"
        self._processes = []
        self.config_file.write_text(yaml.safe_dump(config))
        fedcxr.provision(self.config_file, out=self.kits, address=f"{host}:{self.port}")

    def kit(self, site):
        return self.kits / "sites" / site

    def spawn(self, name, *line, **environment):
        log = self.folder / f"{len(self._processes)}-{name}.log"
        self._processes.append(Process(line, log, **environment))
        return self._processes[-1]

    def server(self, *options, within=()):
        line = [FEDCXR, "server", "start", self.kits / "server", "--out", self.run, *options]
        return self.spawn("server", *within, *line)

    def site(self, name, *options, fault=None, within=(), **environment):
        if fault:
            environment |= {
                "PYTHONPATH": str(Path(__file__).with_name("faults")),
                "FAULT": fault,
                "FAULT_MARKER": str(self.folder / "fault"),
            }
        line = [*within, FEDCXR, "site", "start", self.kit(name), *options]
        return self.spawn(name, *line, **environment)

    def proxy(self):
        """Debian's tinyproxy, with a password. Returns its process and URL."""
        port, settings = free_port(), self.folder / "tinyproxy.conf"
        settings.write_text(
            f"Port {port}\nListen 127.0.0.1\nTimeout 600\nLogLevel Connect\n"
            f"BasicAuth ward secret\nConnectPort {self.port}\n"
        )
        process = self.spawn("proxy", program("tinyproxy"), "-d", "-c", settings)
        eventually(lambda: accepts(port), "the proxy")
        return process, f"http://ward:secret@127.0.0.1:{port}"

    def await_fault(self):
        """Until the site with the fault has trained its round."""
        running = [process for process in self._processes if process.poll() is None]

        def reached():
            assert not [process.log for process in running if process.poll()]
            return (self.folder / "fault").exists()

        eventually(reached, "the fault")

    def release(self):
        (self.folder / "fault").write_text("go on")

    def status(self):
        with suppress(FileNotFoundError):
            return json.loads((self.run / "status.json").read_text())

    def summary(self):
        return json.loads((self.run / "summary.json").read_text())

    def simulated(self):
        return fedcxr.simulate(self.config, out=self.folder / "simulated")

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

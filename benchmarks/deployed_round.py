"""What a deployed round costs beyond training: fedcxr against stock Flower, taking turns.

Both move a network's weights to two sites and back, over TLS on loopback with node
authentication. Stock Flower's ClientApp imports torch and timm and echoes the weights, cut into
30 arrays. fedcxr's round is a real one at its smallest (one step on ten films, validation, audit
log and checkpoints), so its figure is an upper bound.

    python benchmarks/deployed_round.py [--turns 2] [--encoder compact]
"""

import argparse
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from statistics import median

import psutil
import yaml

import fedcxr
import fedcxr.offline
from fedcxr.bundle import Bundle
from fedcxr.config.model import Architecture
from fedcxr.experiments.phantoms import CLASSES, Hospital, write_site

SITES = ("north", "south")
ROUNDS = {"fedcxr": 20, "stock": 3}  # in a turn; the first of each is not counted

STOCK_PROJECT = """
[project]
name = "echo"
version = "1.0.0"
dependencies = []
[tool.flwr.app]
publisher = "benchmark"
[tool.flwr.app.components]
serverapp = "centre:app"
clientapp = "hospital:app"
"""
STOCK_SITE = """
import timm, torch
from flwr.app import Message
from flwr.clientapp import ClientApp

app = ClientApp()

@app.train()
def echo(message, context):
    return Message(message.content, reply_to=message)
"""
STOCK_SERVER = """
import json, os, time
import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict
from flwr.serverapp import ServerApp

app = ServerApp()

@app.main()
def main(grid, context):
    while len(nodes := list(grid.get_node_ids())) < 2:
        time.sleep(0.5)
    seconds = []
    for _ in range({rounds}):
        arrays = np.array_split(np.random.default_rng().random({numbers}, np.float32), 30)
        content, started = RecordDict(dict(weights=ArrayRecord(arrays))), time.monotonic()
        replies = list(grid.send_and_receive([Message(content, node, "train") for node in nodes]))
        assert len(replies) == 2 and not any(reply.has_error() for reply in replies)
        seconds.append(time.monotonic() - started)
    with open({out!r} + ".draft", "w") as file:
        json.dump(seconds, file)
    os.rename(file.name, {out!r})
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(line: str, folder: Path, home: str, **options) -> Iterator[subprocess.Popen]:
    """A command of this environment, ended with all of its children."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment |= {"PATH": path, "FLWR_HOME": str(folder / home), "FEDCXR_CACHE": str(folder)}
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    with subprocess.Popen(line.split(), cwd=folder, env=environment, **streams) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()


def provision(folder: Path, encoder: str) -> int:
    hospital, port = Hospital(films=40, prevalence=0.5), free_port()
    config = {
        "task": {"classes": list(CLASSES)},
        "sites": {site: {"data": str(write_site(folder / site, hospital, 32))} for site in SITES},
        "model": {"encoder": encoder, "image_size": 32},
        "rounds": ROUNDS["fedcxr"],
        "training": {"local_steps": 1, "batch_size": 10},
        "selection": {"method": "last"},
        "simulation": {"threads": 1},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    fedcxr.provision(folder / "config.yaml", out=folder / "kits", address=f"127.0.0.1:{port}")
    return port


def time_fedcxr(folder: Path) -> list[float]:
    with ExitStack() as stack:
        for site in SITES:
            stack.enter_context(running(f"fedcxr site start kits/sites/{site}", folder, site))
        line = "fedcxr server start kits/server --out run"
        server = stack.enter_context(running(line, folder, "link", stderr=subprocess.PIPE))
        starts = [time.monotonic() for said in server.stderr if b" Round " in said]
        assert server.wait() == 0
    return [end - start for start, end in pairwise(starts)][1:]


def time_stock(folder: Path, port: int, numbers: int) -> list[float]:
    out, ca, pem = folder / "stock.json", folder / "kits/server/ca.crt", "kits/server/server.pem"
    files = {
        "app/pyproject.toml": STOCK_PROJECT,
        "app/hospital.py": STOCK_SITE,
        "app/centre.py": STOCK_SERVER.format(rounds=ROUNDS["stock"], numbers=numbers, out=str(out)),
        "cli/config.toml": f'[superlink.fed]\naddress = "127.0.0.1:{port}"\n'
        f'root-certificates = "{ca}"\n',
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)

    def flwr(line: str) -> None:
        with running(f"flwr {line}", folder, "cli", stdout=subprocess.PIPE) as process:
            said = process.stdout.read()
            assert json.loads(said)["success"], said

    def wait_for(condition) -> None:
        until = time.monotonic() + 900
        while not condition():
            assert time.monotonic() < until, "stock Flower did not finish"
            time.sleep(0.5)

    with ExitStack() as stack:
        link = (
            f"flower-superlink --host 127.0.0.1 --port {port} --ssl-ca-certfile {ca} "
            f"--ssl-certfile {pem} --ssl-keyfile {pem} --enable-supernode-auth --database state.db"
        )
        process = psutil.Process(stack.enter_context(running(link, folder, "link")).pid)
        wait_for(lambda: any(c.status == psutil.CONN_LISTEN for c in process.net_connections()))
        for site in SITES:
            flwr(f"supernode register kits/sites/{site}/site.pub fed --format json")
            node = (
                f"flower-supernode --superlink 127.0.0.1:{port} --root-certificates {ca} "
                f"--auth-supernode-private-key kits/sites/{site}/site.key "
                f"--host 127.0.0.1 --port {free_port()}"
            )
            stack.enter_context(running(node, folder, f"node-{site}"))
        flwr("run app fed --format json")
        wait_for(out.exists)
    return json.loads(out.read_text())[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--encoder", default=Architecture().encoder)
    given = parser.parse_args()
    seconds: dict[str, list[float]] = {name: [] for name in ROUNDS}
    for _ in range(given.turns):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            port = provision(folder, given.encoder)
            seconds["fedcxr"] += time_fedcxr(folder)
            numbers = sum(array.size for array in Bundle.load(folder / "run").weights.values())
            seconds["stock"] += time_stock(folder, port, numbers)
    print(
        f"{4 * numbers / 1e6:.1f} MB of weights, {len(SITES)} sites, load {os.getloadavg()[1]:.1f}"
    )
    for name, times in seconds.items():
        spread = f"{min(times):.2f} to {max(times):.2f} s over {len(times)} rounds"
        print(f"{name}: median {median(times):.2f} s a round, {spread}")
    print(f"ratio: {median(seconds['fedcxr']) / median(seconds['stock']):.3f}")


if __name__ == "__main__":
    main()

"""NVIDIA FLARE: its FedAvg recipe in its simulator, with a process for each site."""

import sys
from pathlib import Path
from unittest import mock

import task
from nvflare.app_opt.pt.recipes.fedavg import FedAvgRecipe
from nvflare.private.fed.app.simulator.simulator_runner import SimulatorRunner

if __name__ == "__main__":
    recipe = FedAvgRecipe(
        name="job",
        model={"class_path": "task.Model", "args": {"pretrained": True}},
        min_clients=len(task.SITES),
        num_rounds=task.JOB["rounds"] + 1,  # The last only scores.
        train_script=str(Path(__file__).with_name("flare_client.py")),
        key_metric="auroc",
    )
    recipe.add_server_config({"server": {"task_request_interval": 0.2}})  # 2 s by default
    recipe.export("jobs")
    # `recipe.execute` would start the simulator in a new process, and import torch once more.
    simulator = SimulatorRunner(
        "jobs/job", "workspace", clients=",".join(task.SITES), threads=len(task.SITES)
    )
    # To learn its own address, FLARE would open a socket towards another.
    with mock.patch("nvflare.private.fed.authenticator._get_client_ip", lambda: "127.0.0.1"):
        sys.exit(simulator.run())

"""Stock Flower: its FedAvg strategy and simulation runtime, with an actor for each site."""

import task
import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

client, server = ClientApp(), ServerApp()


def unpack(message: Message, context: Context) -> tuple[torch.nn.Module, str, int]:
    model = task.holding(message.content["arrays"].to_torch_state_dict())
    site = task.SITES[context.node_config["partition-id"]]
    return model, site, message.content["config"]["server-round"]


@client.train()
def train(message: Message, context: Context) -> Message:
    model, site, number = unpack(message, context)
    metrics = MetricRecord({"num-examples": task.train(model, site, number)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    metrics = MetricRecord({"num-examples": 1, "auroc": task.score(*unpack(message, context))})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    sites = len(task.SITES)
    strategy = FedAvg(min_train_nodes=sites, min_evaluate_nodes=sites, min_available_nodes=sites)
    start = ArrayRecord(task.Model(pretrained=True).state_dict())
    result = strategy.start(grid, start, num_rounds=task.JOB["rounds"])
    torch.save(result.arrays.to_torch_state_dict(), "model.pt")


if __name__ == "__main__":
    actors = task.JOB["actors"]
    resources = {"num_cpus": 1, "num_gpus": task.ON_GPU * (100 // actors) / 100}
    backend = {"init_args": {"num_cpus": actors}, "client_resources": resources}
    # `flwr run` would start a SuperLink first, which takes longer.
    run_simulation(server, client, len(task.SITES), backend_config=backend)

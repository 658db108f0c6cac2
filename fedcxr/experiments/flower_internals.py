"""The private Flower names that a Grid of our own cannot do without."""

import fedcxr.offline  # noqa: F401

# isort: split
from flwr.app import Message
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["NodeInfo", "Run", "act_as_server", "set_message_id"]


def act_as_server(run_id: int, node_id: int) -> None:
    """Flower refuses to make a message until the process has an identity."""
    TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id = run_id, node_id, 1


def set_message_id(message: Message, message_id: str) -> None:
    """In a deployment the SuperLink does this."""
    message.metadata.__dict__["_message_id"] = message_id

"""The Flower ClientApp, the same in a simulation and in a hospital."""

import fedcxr.offline  # noqa: F401

# isort: split
from typing import Protocol

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from fedcxr.protocol import Failure, Reply
from fedcxr.records import Record, UnreadableRecord
from fedcxr.wire import pack, unpack


class Answerer(Protocol):
    """A Site, or something that watches one."""

    def answer(self, request: Record) -> Reply: ...


def client_app(site: Answerer) -> ClientApp:
    app = ClientApp()

    @app.train()
    def answer(message: Message, context: Context) -> Message:
        reply: Reply
        try:
            reply = site.answer(unpack(message.content))
        except UnreadableRecord:
            reply = Failure(kind="version")
        return Message(pack(reply), reply_to=message)

    return app

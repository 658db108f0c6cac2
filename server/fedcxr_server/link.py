"""Asking sites by name over a Flower Grid."""

import fedcxr.offline  # noqa: F401

# isort: split
import time
from collections.abc import Callable, Mapping
from typing import Any, cast

from flwr.app import Message
from flwr.serverapp import Grid as Grid

from fedcxr.errors import FedcxrError
from fedcxr.protocol import REPLIES, Answer, Failure, FailureKind, Reply, Request
from fedcxr.records import UnreadableRecord
from fedcxr.wire import MESSAGE_TYPE, pack, unpack
from fedcxr_server.checks import BadReply

_POLL_SECONDS = 0.005
_FAILURES: dict[FailureKind, str] = {
    "not-joined": "restarted and has not joined again",
    "data": "cannot use its data",
    "policy": "cannot take part under its release policy",
    "state": "has data or a checkpoint that does not fit this run",
    "version": "could not read the request; install the server's version of fedcxr there",
    "crash": "failed",
}


class SitesFailed(FedcxrError):
    def __init__(self, reasons: Mapping[str, str]) -> None:
        self.reasons = dict(sorted(reasons.items()))
        super().__init__("\n".join(f"Site {site} {why}." for site, why in self.reasons.items()))


class Link:
    def __init__(self, grid: Grid, check: Callable[[Reply, Request[Any]], None]) -> None:
        self._grid, self._check = grid, check

    def ask(self, requests: Mapping[str, Request[Answer]]) -> dict[str, Answer]:
        """Every site's checked reply, in order of name whoever answered first."""
        nodes = {node.name: node.node_id for node in self._grid.get_nodes()}
        messages = (Message(pack(ask), nodes[site], MESSAGE_TYPE) for site, ask in requests.items())
        waiting = dict(zip(self._grid.push_messages(messages), requests, strict=True))
        replies, failures = {}, {}
        while waiting:
            time.sleep(_POLL_SECONDS)
            for message in self._grid.pull_messages(list(waiting)):
                site = waiting.pop(message.metadata.reply_to_message_id)
                try:
                    replies[site] = self._read(message, requests[site])
                except BadReply as reason:
                    failures[site] = str(reason)
        if failures:
            raise SitesFailed(failures)
        return dict(sorted(replies.items()))

    def _read(self, message: Message, request: Request[Answer]) -> Answer:
        if message.has_error():
            raise BadReply("stopped answering")
        try:
            reply = unpack(message.content)
        except UnreadableRecord:
            raise BadReply("sent an unreadable reply") from None
        if isinstance(reply, Failure):
            raise BadReply(_FAILURES[reply.kind])
        if not isinstance(reply, REPLIES[type(request)]):
            raise BadReply("answered another question")
        self._check(reply, request)
        return cast(Answer, reply)

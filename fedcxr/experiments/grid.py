"""A Flower Grid over simulated sites."""

import fedcxr.offline  # noqa: F401

# isort: split
import itertools
import time
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid, ServerApp

from fedcxr.config.run import Config
from fedcxr.experiments.flower_internals import NodeInfo, Run, act_as_server, set_message_id
from fedcxr.experiments.worker import Outcome, Worker

_RUN_ID, _SERVER_NODE = 1, 1


class SimulatedGrid(Grid):
    """Names and numbers. A subclass carries the messages."""

    def __init__(self, config: Config) -> None:
        act_as_server(_RUN_ID, _SERVER_NODE)
        self.causes: dict[str, str] = {}
        """What each site that failed would tell its own staff."""
        self._run = Run.create_empty(_RUN_ID)
        self._names = dict(enumerate(sorted(config.sites), _SERVER_NODE + 1))
        self._ids = map(str, itertools.count())

    @abstractmethod
    def _send(self, site: str, message: Message) -> None: ...

    @abstractmethod
    def _receive(self, message_ids: Iterable[str]) -> list[Outcome]: ...

    def serve(self, app: ServerApp) -> None:
        app(self, Context(_RUN_ID, _SERVER_NODE, {}, RecordDict(), {}))

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return list(self._names)

    def get_nodes(self) -> Iterable[NodeInfo]:
        return [NodeInfo(node_id=node, name=name) for node, name in self._names.items()]

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        ids = []
        for message in messages:
            ids.append(next(self._ids))
            set_message_id(message, ids[-1])
            self._send(self._names[message.metadata.dst_node_id], message)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        outcomes = self._receive(message_ids)
        for reply, cause in outcomes:
            if cause:
                self.causes[self._names[reply.metadata.src_node_id]] = cause
        return [reply for reply, _ in outcomes]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        waiting, replies = set(self.push_messages(messages)), list[Message]()
        started = time.monotonic()
        while waiting and (timeout is None or time.monotonic() - started < timeout):
            replies += self.pull_messages(waiting)
            waiting -= {reply.metadata.reply_to_message_id for reply in replies}
        return replies


class LocalGrid(SimulatedGrid):
    """The sites take turns in this process, where a debugger can follow them."""

    def __init__(self, config: Config, run: Path, threads: int) -> None:
        super().__init__(config)
        self._worker = Worker(config, run, threads)
        self._waiting: dict[str, tuple[str, Message]] = {}

    def _send(self, site: str, message: Message) -> None:
        self._waiting[message.metadata.message_id] = site, message

    def _receive(self, message_ids: Iterable[str]) -> list[Outcome]:
        """One at a time, so that the server has used a reply before the next is made."""
        asked = (message_id for message_id in message_ids if message_id in self._waiting)
        return [self._worker.answer(*self._waiting.pop(one)) for one in itertools.islice(asked, 1)]

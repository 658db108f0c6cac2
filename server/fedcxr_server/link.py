"""Asking sites by name over a Flower Grid, within a deadline and a quorum."""

import fedcxr.offline  # noqa: F401

# isort: split
import logging
import math
import secrets
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, cast

from flwr.app import Message
from flwr.serverapp import Grid as Grid

from fedcxr.errors import FedcxrError
from fedcxr.protocol import REPLIES, Answer, Failure, FailureKind, Join, Reply, Request
from fedcxr.records import UnreadableRecord
from fedcxr.wire import MAX_NUMBERS, MESSAGE_TYPE, Packer, size, unpack
from fedcxr_server.checks import BadReply
from fedcxr_server.roster import Roster

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.005
_REMINDER_SECONDS = 60
_TTL_SECONDS = 30 * 86400.0  # Deadlines are kept here, not by Flower.
_RESTART = ("lost", "not-joined")  # what a site that was restarted mid-request looks like
_MAX_RESTARTS, _MAX_PAUSE = 2, 300
_FAILURES: dict[FailureKind, str] = {
    "not-joined": "restarted and has not joined again",
    "data": "cannot use its data",
    "policy": "cannot take part under its release policy",
    "state": "has data or a checkpoint that does not fit this run",
    "version": "could not read the request; install the server's version of fedcxr there",
    "crash": "failed",
}
FAILURE_REASONS = (*_FAILURES, "lost", "bad-reply", "deadline")


class SitesFailed(FedcxrError):
    def __init__(self, reasons: Mapping[str, str]) -> None:
        self.reasons = dict(sorted(reasons.items()))
        super().__init__("\n".join(f"Site {site} {why}." for site, why in self.reasons.items()))


@dataclass(frozen=True)
class Wait:
    """Wait for every site until the `deadline`, unless `needed` answered and the rest are down."""

    needed: int
    deadline: float = math.inf
    silence: float = math.inf
    one_of: Collection[str] = ()  # If any are named, a quorum includes one of them.

    def is_met_by(self, sites: Collection[str]) -> bool:
        includes = not self.one_of or any(site in sites for site in self.one_of)
        return includes and len(sites) >= self.needed


@dataclass
class _Errand:
    """Getting one site's answer to one request."""

    request: Request[Any]
    sending: Request[Any]  # the request, or the Join that a restarted site needs first
    message_id: str | None = None
    due: float = 0.0
    restarts: int = 0
    setbacks: int = 0
    reason: str | None = None


class _Setback(Exception):
    """Unlike a bad reply, something that the hospital can put right while the server waits."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


class Link:
    """`accept` sees every reply, and refuses one by raising BadReply.

    A reply that would inflate to over `most_numbers` is refused unread.
    """

    def __init__(
        self,
        grid: Grid,
        roster: Roster,
        join: Callable[[str], Join],
        accept: Callable[[str, Reply, Request[Any]], None],
        most_numbers: int = MAX_NUMBERS,
    ) -> None:
        self._most_numbers = most_numbers
        self._grid, self._roster, self._join, self._accept = grid, roster, join, accept
        self._nodes = {node.name: node.node_id for node in grid.get_nodes()}

    def ask(
        self,
        requests: Mapping[str, Request[Answer]],
        wait: Wait,
        absorb: Callable[[str, Answer], Answer] = lambda site, reply: reply,
    ) -> tuple[dict[str, Answer], dict[str, str]]:
        """The checked replies, in order of name, and why each of the other sites gave none.

        `absorb` is given each reply as it arrives, and returns what need be kept of it.
        """
        errands = {site: _Errand(request, request) for site, request in requests.items()}
        replies: dict[str, Answer] = {}
        packer = Packer()
        for site in errands:
            self._roster.sites[site].awaited_since = time.time()
        started = reminded = time.monotonic()
        while self._awaited(errands, replies, wait):
            if time.monotonic() - started > wait.deadline:
                break
            if time.monotonic() - reminded > _REMINDER_SECONDS and self._roster.patience:
                reminded = time.monotonic()
                logger.info("Waiting for %s.", ", ".join(map(self._described, errands)))
            self._send_due(errands, packer)
            # Only the current ids are asked for, so a late reply has no way into a later step.
            sites = {errand.message_id: site for site, errand in errands.items()}
            if not (arrived := list(self._grid.pull_messages([sent for sent in sites if sent]))):
                time.sleep(_POLL_SECONDS)
            for message in arrived:
                site = sites[message.metadata.reply_to_message_id]
                if (reply := self._take(site, errands[site], message)) is not None:
                    replies[site] = absorb(site, cast(Answer, reply))
                    del errands[site]

        waited = time.monotonic() - started
        absent = {site: self._give_up(site, errands[site], waited) for site in sorted(errands)}
        if not wait.is_met_by(replies):
            raise SitesFailed(absent)
        for site, reason in absent.items():
            logger.warning("Going on without %s, which %s.", site, reason)
        return dict(sorted(replies.items())), absent

    def _awaited(self, errands: Mapping[str, _Errand], done: Collection[str], wait: Wait) -> bool:
        hopeful = {site: errand for site, errand in errands.items() if errand.due < math.inf}
        may_yet_be_met = not wait.is_met_by(done) and wait.is_met_by({*done, *hopeful})
        return may_yet_be_met or any(
            errand.reason is None and self._roster.silence(site) < wait.silence
            for site, errand in hopeful.items()
        )

    def _send_due(self, errands: Mapping[str, _Errand], packer: Packer) -> None:
        for site, errand in errands.items():
            if errand.message_id is None and errand.due <= time.monotonic():
                content = packer.pack(errand.sending)
                self._roster.sites[site].bytes_sent += size(content)
                # A message's id is its hash. The nonce keeps other sites from working it out.
                nonce = secrets.token_hex(16)
                message = Message(
                    content, self._nodes[site], MESSAGE_TYPE, ttl=_TTL_SECONDS, group_id=nonce
                )
                (errand.message_id,) = self._grid.push_messages([message])

    def _take(self, site: str, errand: _Errand, message: Message) -> Reply | None:
        """The answer to the errand's request, if this is it. Otherwise plan what to send next."""
        standing, sent = self._roster.sites[site], errand.sending
        errand.message_id, errand.sending = None, errand.request
        try:
            reply = self._read(site, message, sent)
        except BadReply as refusal:
            standing.failures["bad-reply"] += 1
            errand.reason, errand.due = str(refusal), math.inf
        except _Setback as setback:
            standing.failures[setback.kind] += 1
            self._plan_retry(site, errand, setback)
        else:
            if sent is errand.request:
                standing.awaited_since = standing.trouble = None
                return reply
        standing.trouble = errand.reason or standing.trouble
        return None

    def _plan_retry(self, site: str, errand: _Errand, setback: _Setback) -> None:
        if setback.kind == "not-joined":
            errand.sending = self._join(site)
        if setback.kind in _RESTART and errand.restarts < _MAX_RESTARTS * len(_RESTART):
            errand.restarts += 1
            if setback.kind == "not-joined":
                logger.info("Site %s has restarted, and is joining again.", site)
            return
        if self._roster.patience is None:
            errand.reason, errand.due = str(setback), math.inf
            return
        pause = min(5 * 2**errand.setbacks, _MAX_PAUSE)
        errand.setbacks += 1
        errand.reason, errand.due = str(setback), time.monotonic() + pause
        logger.warning("Site %s %s. Its own log says why.", site, setback)

    def _read(self, site: str, message: Message, request: Request[Any]) -> Reply:
        if message.has_error():
            raise _Setback("lost", "stopped answering")
        try:
            reply = unpack(message.content, self._most_numbers)
        except UnreadableRecord:
            raise BadReply("sent an unreadable reply") from None
        self._roster.sites[site].bytes_received += size(message.content)
        if isinstance(reply, Failure):
            raise _Setback(reply.kind, _FAILURES[reply.kind])
        if not isinstance(reply, REPLIES[type(request)]):
            raise BadReply("answered another question")
        self._accept(site, reply, request)
        return reply

    def _described(self, site: str) -> str:
        standing = self._roster.sites[site]
        if not self._roster.is_up(site):
            return f"{site} (down)"
        doing = standing.health.activity if standing.health else "up"
        return f"{site} ({standing.trouble or doing})"

    def _give_up(self, site: str, errand: _Errand, waited: float) -> str:
        standing = self._roster.sites[site]
        standing.awaited_since = None
        if errand.reason:
            return errand.reason
        standing.failures["deadline"] += 1
        if standing.last_seen is None:
            return "has not connected"
        if self._roster.is_up(site):
            return f"is up, but had not answered after {waited:.0f} s"
        return f"has been silent for {self._roster.silence(site):.0f} s"

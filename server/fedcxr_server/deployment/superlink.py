"""Flower's SuperLink, run inside the server's process. All its private names are here.

Its Control and Runtime APIs listen nowhere: this module registers the sites, opens the run and
moves messages through the SuperLink's state directly. That state is in memory and holds at most
one request and reply a site, since the run folder is the only thing worth keeping.
"""

import fedcxr.offline  # noqa: F401

# isort: split
import hashlib
import os
import threading
from base64 import b64decode
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
from flwr.app import Context, Error, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.common.constant import NOOP_FLWR_AID, SUPERLINK_NODE_ID, TIMESTAMP_HEADER
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.proto.node_pb2 import NodeInfo
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.serverapp import ServerApp
from flwr.supercore import constant
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.object_store import NoObjectInStoreError
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, verify_signature
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import InMemoryGrid
from flwr.superlink.main import create_app
from google.protobuf.message import DecodeError

from fedcxr.wire import log_flower_errors_with

_WAIT_SECONDS = 0.2
_MAX_OBJECTS = 1024  # of 5 MB each, in one reply


class SuperLink(InMemoryGrid):
    """The SuperLink's HTTP `app` for the gateway, and a Grid over it for the ServerApp."""

    def __init__(self, sites: Iterable[str]) -> None:
        log_flower_errors_with("fedcxr_server")
        os.environ.pop("FLWR_DATABASE", None)
        self.app = create_app()
        self.app.state.enable_supernode_auth = True
        super().__init__(self.app.state.linkstate_factory)
        assert isinstance(self.state, InMemoryLinkState)
        self._store, self._state = self.state.object_store, self.state
        self.on_request: Callable[[str], None] = lambda site: None
        self._keys: dict[bytes, tuple[str, EllipticCurvePublicKey]] = {}
        self._requests: dict[int, Message] = {}
        self._lost: set[str] = set()
        self._stirred = threading.Event()
        for site in sites:
            node = NodeInfo(node_id=_node(site), name=site, status=constant.NodeStatus.OFFLINE)
            self._state.nodes[node.node_id] = node
        self._open_run()

    def _open_run(self) -> None:
        """A run with no app bundle: each side runs the app that it has installed."""
        state, federation = self._state, constant.NOOP_FEDERATION_ID
        run_id = state.create_run(
            None, None, None, {}, federation, None, NOOP_FLWR_AID, constant.TaskType.SERVER_APP
        )
        (run,) = state.get_run_info(run_ids=[run_id])
        assert run.primary_task_id is not None
        state.claim_task(run.primary_task_id)
        state.activate_task(run.primary_task_id)
        state.task_token_store.clear()  # The task is this process, so it needs no heartbeat.
        self.set_run(run)

    def serve(self, app: ServerApp) -> None:
        run = self.run
        TaskIdentity.run_id, TaskIdentity.node_id = run.run_id, SUPERLINK_NODE_ID
        TaskIdentity.task_id = run.primary_task_id or 0
        app(self, Context(run.run_id, SUPERLINK_NODE_ID, {}, RecordDict(), {}))

    def admit(self, keys: Mapping[str, EllipticCurvePublicKey]) -> None:
        """From now on, these are the only keys that are accepted."""
        self._keys = {public_key_to_bytes(key): (site, key) for site, key in keys.items()}
        self._state.node_public_key_to_node_id = {
            key: _node(site) for key, (site, _) in self._keys.items()
        }

    def signer(self, headers: Mapping[str, str]) -> tuple[str, float] | None:
        """The site that signed a request and the time on its clock, if its key is accepted."""
        try:
            site, key = self._keys[b64decode(headers[constant.FLEET_HTTP_PUBLIC_KEY_HEADER])]
            signature = b64decode(headers[constant.FLEET_HTTP_SIGNATURE_HEADER])
            timestamp = headers[TIMESTAMP_HEADER]
            if verify_signature(key, timestamp.encode(), signature):
                return site, datetime.fromisoformat(timestamp).timestamp()
        except (KeyError, ValueError):
            pass
        return None

    def end_session(self, site: str) -> None:
        """Flower would turn a restarted site away until its old session timed out."""
        self._state.deactivate_node(_node(site))

    def note_idle(self, site: str) -> None:
        """A SuperNode asks for work only when it has none, so what it took unanswered is lost."""
        request = self._requests.get(_node(site))
        if request and request.metadata.delivered_at:
            self._lost.add(request.metadata.message_id)
            self._stirred.set()

    def note_upload(self) -> None:
        self._stirred.set()

    def has_work(self, site: str) -> bool:
        request = self._requests.get(_node(site))
        return request is not None and not request.metadata.delivered_at

    def is_own_reply(self, site: str, push: bytes) -> bool:
        """Flower alone would let a site reply as another, or send another a request."""
        request = self._requests.get(_node(site))
        try:
            pushed = PushMessagesRequest.FromString(push)
            (message,), (tree,) = pushed.messages_list, pushed.message_object_trees
        except (DecodeError, ValueError):
            return False
        return (
            request is not None
            and message.metadata.src_node_id == _node(site)
            and message.metadata.reply_to_message_id == request.metadata.message_id
            and message.metadata.message_id == tree.object_id
            and len(list(objects.iterate_object_tree(tree))) <= _MAX_OBJECTS
        )

    def get_nodes(self) -> Iterable[NodeInfo]:
        """The absent too: a request waits here until its site connects."""
        return self._state.get_node_info()

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        """A request withdraws any earlier one to the same site."""
        ids = []
        for message in messages:
            node = message.metadata.dst_node_id
            self._forget(node)
            with objects.no_object_id_recompute():
                message.metadata.__dict__["_message_id"] = message.object_id
                self._store.preregister(self.run.run_id, objects.get_object_tree(message))
                for object_id, part in objects.get_all_nested_objects(message).items():
                    self._store.put(object_id, part.deflate())
            self._requests[node] = envelope = remove_content_from_message(message)
            self._state.store_message_ins(envelope)
            self.on_request(self._state.nodes[node].name)
            ids.append(message.metadata.message_id)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        """Waits a moment for a reply, so that polling costs nothing."""
        self._stirred.wait(_WAIT_SECONDS)
        self._stirred.clear()
        wanted, replies = set(message_ids), []
        for node, request in list(self._requests.items()):
            if request.metadata.message_id in wanted and (reply := self._reply_to(request)):
                replies.append(reply)
                self._forget(node)
        return replies

    def _reply_to(self, request: Message) -> Message | None:
        """Only the content is the site's: the envelope is made here."""
        lost = request.metadata.message_id in self._lost
        if reply_id := self._reply_id(request):
            try:
                parts = objects.iterate_object_tree(self._store.get_object_tree(reply_id))
                contents = {
                    part.object_id: self._store.get(part.object_id) or b"" for part in parts
                }
                if all(contents.values()):
                    reply = inflate_object_from_contents(reply_id, contents)
                    assert isinstance(reply, Message)
                    return Message(reply.content, reply_to=request)
            except NoObjectInStoreError:  # The upload has just expired.
                pass
            except Exception:  # Whatever a site uploads, it must not end the run.
                return Message(RecordDict(), reply_to=request)
        return Message(Error(0), reply_to=request) if lost else None

    def _reply_id(self, request: Message) -> str | None:
        with self._state.lock:  # which Flower holds until the reply's parts are listed too
            return self._state.message_ins_id_to_message_res_id.get(request.metadata.message_id)

    def _forget(self, node: int) -> None:
        if (request := self._requests.pop(node, None)) is None:
            return
        request_id = request.metadata.message_id
        with self._state.lock:
            reply_id = self._reply_id(request)
            self._state.delete_messages({request_id})
        self._lost.discard(request_id)
        self._store.delete(request_id)
        if reply_id:
            self._store.delete(reply_id)
            if session := self._state._object_push_session_by_root.get(reply_id):
                self._state._cleanup_push_session(session, cleanup_messages=False)


def _node(site: str) -> int:
    """The same after a restart, so that a SuperNode carries on as if nothing had happened."""
    return int.from_bytes(hashlib.sha256(site.encode()).digest()[:7]) + SUPERLINK_NODE_ID + 1

"""Flower's SuperNode, run inside the site's process. All its private names are here.

A stock SuperNode downloads the server's app bundle and starts it afresh for every message. This
one never asks for the bundle, opens no port, and hands each message to the installed ClientApp.
"""

import fedcxr.offline  # noqa: F401

# isort: split
import io
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.proto.fab_pb2 import Fab, GetFabRequest, GetFabResponse
from flwr.proto.fleet_pb2 import (
    ActivateNodeRequest,
    ActivateNodeResponse,
    PullMessagesRequest,
    PullMessagesResponse,
)
from flwr.supercore.inflatable.inflatable_utils import pull_and_inflate_object_from_tree
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.protobuf.client import ProtobufRequestContext
from flwr.supernode import fleet_http_connection
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.nodestate import NodeStateFactory
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState
from flwr.supernode.start_client_internal import _insert_message, start_client_internal

from fedcxr.wire import log_flower_errors_with

_RETRIES = 2
_EMPTY_APP = """
[project]
name = "fedcxr"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedcxr"
[tool.flwr.app.components]
serverapp = "installed:app"
clientapp = "installed:app"
"""


class _Leave(BaseException):
    """Passes through Flower's loop, which has no other way out."""


def sign(request: httpx.Request, key: EllipticCurvePrivateKey) -> None:
    """Add the headers by which a SuperLink knows a site."""
    context = ProtobufRequestContext("", PullMessagesRequest(), request)
    NodeAuthHttpInterceptor(key, key.public_key()).intercept(context, lambda _: httpx.Response(200))


def run_supernode(
    app: ClientApp,
    address: str,
    trusted: bytes,
    key: EllipticCurvePrivateKey,
    keep_waiting: Callable[[], bool],
) -> None:
    """Answer messages until the connection fails, or `keep_waiting` says no while idle."""

    class Client(_Client):
        def PullMessages(self, request: PullMessagesRequest) -> PullMessagesResponse:
            # The server holds a poll open. Returning none would cost Flower's 3 s sleep.
            while not (response := super().PullMessages(request)).messages_list:
                if not keep_waiting():
                    raise _Leave
            return response

    log_flower_errors_with("fedcxr_site")
    vars(fleet_http_connection)["FleetHttpClient"] = Client
    factory = NodeStateFactory(ObjectStoreFactory())
    factory.state_instance = _WarmState(app, factory)
    try:
        start_client_internal(
            state_factory=factory,
            server_address=address,
            node_config={},
            root_certificates=trusted,
            authentication_keys=(key, key.public_key()),
            max_retries=_RETRIES,
            isolation="process",
        )
    except _Leave:
        return


class _Client(FleetHttpClient):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._client.follow_redirects = False  # The server must not point a site at a URL.

    def ActivateNode(self, request: ActivateNodeRequest) -> ActivateNodeResponse:
        try:
            return super().ActivateNode(request)
        except httpx.HTTPError:
            raise _Leave from None  # Flower would end the process, and the loaded data with it.

    def GetFab(self, request: GetFabRequest) -> GetFabResponse:
        bundle = io.BytesIO()
        with zipfile.ZipFile(bundle, "w") as files:
            files.writestr("pyproject.toml", _EMPTY_APP)
        return GetFabResponse(fab=Fab(content=bundle.getvalue()))

    def _send(self, context: ProtobufRequestContext, *, stream: bool = False) -> httpx.Response:
        response = super()._send(context, stream=stream)
        if response.status_code == httpx.codes.UNAUTHORIZED:
            # Flower would end the process as if it had been asked to, without saying why.
            raise httpx.TransportError("The server refused a request from this site.")
        return response


class _WarmState(InMemoryNodeState):
    """Where the SuperNode would wait for another process to reply, it replies itself."""

    def __init__(self, app: ClientApp, factory: NodeStateFactory) -> None:
        super().__init__(factory.objectstore_factory.store())
        self._app = app

    def create_task(self, *arguments: Any, **options: Any) -> int:
        return 1  # Nothing would claim a task, and each would be kept for ever.

    def get_messages_legacy(self, **filters: Any) -> Sequence[Message]:
        store = self.object_store
        for envelope in super().get_messages_legacy():
            message_id, run_id = envelope.metadata.message_id, envelope.metadata.run_id
            message = pull_and_inflate_object_from_tree(
                store.get_object_tree(message_id),
                lambda object_id: store.get(object_id) or b"",
                store.delete,
                return_type=Message,
            )
            message.metadata.__dict__["_message_id"] = message_id
            self.record_message_processing_start(message_id)
            reply = self._app(message, Context(run_id, self.get_node_id(), {}, RecordDict(), {}))
            self.record_message_processing_end(message_id)
            _insert_message(reply, self, store)
        return super().get_messages_legacy(**filters)

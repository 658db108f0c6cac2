"""The real SuperLink behind its one port, and the real SuperNode, both in this process."""

import hashlib
import io
import signal
import ssl
import threading
import zipfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

import fedcxr
from fedcxr.config.federation import Patience
from fedcxr.config.kit import endpoint
from fedcxr.deployment.keys import make_key, read_private_key
from fedcxr.protocol import Briefing, Describe, Described
from fedcxr.wire import pack
from fedcxr_server.deployment import gateway
from fedcxr_server.deployment.kit import ServerKit
from fedcxr_server.deployment.listener import listening
from fedcxr_server.deployment.superlink import SuperLink
from fedcxr_server.link import Link, SitesFailed, Wait
from fedcxr_server.roster import Roster
from fedcxr_site.app import client_app
from fedcxr_site.deployment import service, supernode
from fedcxr_site.deployment.contact import Contact, Unreachable
from fedcxr_site.deployment.kit import SiteKit
from tests.deployment.harness import PATIENCE, command, free_port

# isort: split
from fastapi.routing import iter_route_contexts
from flwr.app import Message
from flwr.common.serde import message_to_proto
from flwr.proto.fleet_pb2 import PushMessagesRequest
from flwr.proto.node_pb2 import Node
from flwr.serverapp import ServerApp
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable.inflatable_object import get_object_tree
from flwr.supernode import node_auth_http_interceptor


class Centre:
    def __init__(self, deployment, stack):
        self.deployment, self.kit = deployment, ServerKit(deployment.kits / "server")
        self.roster = Roster(deployment.config["sites"], Patience())
        self.superlink = SuperLink(self.roster.sites)
        self.superlink.admit(self.kit.public_keys())
        self.superlink.serve(idle_app())
        self.nodes = {node.name: node.node_id for node in self.superlink.get_nodes()}
        self.link = Link(self.superlink, self.roster, None, lambda *_: None)
        self.address = self.kit.settings().address
        door = gateway.Gateway(self.superlink, self.roster, trial=False)
        stack.enter_context(listening(door, self.kit, endpoint(self.address)))
        trusted = ssl.create_default_context(cafile=self.kit.path / "ca.crt")
        self._client = stack.enter_context(httpx.Client(verify=trusted, timeout=PATIENCE))

    def call(self, site, path, content=b"", method="POST"):
        headers = {"content-type": "application/protobuf"}
        url = httpx.URL(f"https://{self.address}").copy_with(raw_path=path.encode())
        request = self._client.build_request(method, url, content=content, headers=headers)
        supernode.sign(request, read_private_key(self.deployment.kit(site)))
        return self._client.send(request).status_code

    def greet(self, site):
        return Contact(SiteKit(self.deployment.kit(site))).greet(None)

    def serve(self, answer, script):
        """Run `script` at the server while a SuperNode answers for north."""
        contact, outcome = Contact(SiteKit(self.deployment.kit("north"))), []
        thread = threading.Thread(target=lambda: outcome.append(script()), daemon=True)
        thread.start()
        app = client_app(type("Site", (), {"answer": staticmethod(answer)}))
        supernode.run_supernode(app, self.address, contact.trusted, contact.key, thread.is_alive)
        (result,) = outcome
        return result


def idle_app():
    app = ServerApp()
    app.main()(lambda grid, context: None)
    return app


@pytest.fixture
def centre(deploy, config_for, monkeypatch):
    monkeypatch.setattr(gateway, "_HOLD_SECONDS", 0.2)
    monkeypatch.setattr(signal, "signal", lambda *_: None)  # The SuperNode would take pytest's.
    with ExitStack() as stack:
        yield Centre(deploy(config_for("north", "west")), stack)


def question(number, floats=1):
    return Describe(
        run="0" * 32,
        site="north",
        after_round=number,
        weights={"w": np.arange(floats, dtype=np.float32) + number},
        briefing=Briefing(class_mix=np.ones(2), prevalence={}),
        accepted_round=0,
    )


def test_every_route_of_the_superlink_but_the_fleets_is_refused(centre):
    paths = {route.path for route in iter_route_contexts(centre.superlink.app.routes)}
    closed = paths - {gateway.FLEET + call for call in gateway.FLEET_CALLS}
    assert {"/v1/control/start-run", "/v1/runtime/acquire-task", "/v1/fleet/get-fab"} <= closed
    closed |= {"/v1/fleet/../control/start-run", "/v1/fleet/%2e%2e/control/start-run", "/metrics"}
    for method in ("GET", "POST"):
        assert {centre.call("north", path, method=method) for path in closed} == {404}


def test_unknown_and_revoked_keys_are_refused(centre):
    deployment = centre.deployment
    assert centre.greet("north").takes_part and centre.greet("west").takes_part
    make_key(deployment.kit("north"))
    fedcxr.provision(deployment.config_file, out=deployment.kits, revoke=["west"])
    centre.superlink.admit(centre.kit.public_keys())
    for site in ("north", "west"):
        assert {centre.call(site, gateway.FLEET + call) for call in gateway.FLEET_CALLS} == {401}
        with pytest.raises(Unreachable, match="unknown there, or revoked"):
            centre.greet(site)


def test_a_site_can_neither_answer_as_another_nor_give_it_orders(centre):
    def push(sender, message):
        message.metadata.__dict__["_message_id"] = message.object_id
        body = PushMessagesRequest(
            node=Node(node_id=centre.nodes[sender]),
            messages_list=[message_to_proto(message)],
            message_object_trees=[get_object_tree(message)],
        )
        return centre.call(sender, gateway.FLEET + "push-messages", body.SerializeToString())

    asked = {site: Message(pack(question(0)), node, "train") for site, node in centre.nodes.items()}
    centre.superlink.push_messages(asked.values())
    norths_reply = Message(pack(Described(summary=None)), reply_to=asked["north"])
    assert push("west", norths_reply) == 403
    assert push("west", Message(pack(question(1)), centre.nodes["north"], "train")) == 403
    assert push("north", norths_reply) == 200


def test_an_oversized_call_is_refused(centre):
    assert centre.call("north", gateway.FLEET + "push-object", bytes(7 * 2**20)) == 413


def test_a_foreign_app_bundle_is_neither_fetched_nor_run(centre, tmp_path, monkeypatch):
    bundle, marker = io.BytesIO(), tmp_path / "ran"
    with zipfile.ZipFile(bundle, "w") as files:
        files.writestr("pyproject.toml", supernode._EMPTY_APP.replace("installed", "foreign"))
        files.writestr("foreign.py", f"open({str(marker)!r}, 'w')")
    state, content = centre.superlink.state, bundle.getvalue()
    stored = state.store_fab(Fab(hashlib.sha256(content).hexdigest(), content, {}))
    state.run_ids[centre.superlink.run.run_id].run.fab_hash = stored
    monkeypatch.setattr(gateway, "FLEET_CALLS", gateway.FLEET_CALLS | {"get-fab"})
    fetched = []
    monkeypatch.setattr(state, "get_fab", fetched.append)

    replies, _ = centre.serve(
        lambda request: Described(summary=None),
        lambda: centre.link.ask({"north": question(0)}, Wait(1, PATIENCE)),
    )
    assert replies == {"north": Described(summary=None)}
    assert not marker.exists() and not fetched


def test_a_site_follows_no_redirect():
    asked = []

    class Redirect(BaseHTTPRequestHandler):
        def do_POST(self):
            asked.append(self.path)
            self.send_response(307)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(httpx.HTTPStatusError):
            client = supernode._Client(f"http://127.0.0.1:{server.server_port}")
            client.PushMessages(PushMessagesRequest())
        server.shutdown()
    assert asked == ["/v1/fleet/push-messages"]


def test_large_messages_arrive_whole_and_flowers_store_does_not_grow(centre):
    heard = []

    def answer(request):
        heard.append(request.to_bytes())
        return Described(summary=None)

    def rounds():
        state, stored = centre.superlink.state, []
        for number in range(5):
            centre.link.ask({"north": question(number, 2_000_000)}, Wait(1, PATIENCE))
            stored.append(len(state.object_store) + len(state._object_push_sessions))
        return stored

    assert centre.serve(answer, rounds) == [0] * 5
    assert heard == [question(number, 2_000_000).to_bytes() for number in range(5)]
    assert centre.superlink.state.num_message_ins() == centre.superlink.state.num_message_res() == 0


def test_a_late_reply_never_enters_a_later_step(centre):
    heard, overdue = [], threading.Event()

    def answer(request):
        heard.append(request.after_round)
        overdue.wait()
        return Described(summary=None) if request.after_round else question(0)  # late, and wrong

    def script():
        while not heard:
            with pytest.raises(SitesFailed, match="north"):
                centre.link.ask({"north": question(0)}, Wait(1, deadline=1))
        overdue.set()
        return centre.link.ask({"north": question(1)}, Wait(1, PATIENCE))

    assert centre.serve(answer, script) == ({"north": Described(summary=None)}, {})
    assert heard[-1] == 1


def test_a_server_that_vanishes_while_a_site_connects_does_not_end_its_process(centre):
    contact, nowhere = Contact(SiteKit(centre.deployment.kit("north"))), f"127.0.0.1:{free_port()}"
    app = client_app(None)
    assert supernode.run_supernode(app, nowhere, contact.trusted, contact.key, bool) is None


def test_a_wrong_clock_is_named(centre, monkeypatch):
    ahead = lambda: datetime.now(UTC) + timedelta(hours=1)  # noqa: E731
    monkeypatch.setattr(node_auth_http_interceptor, "now", ahead)
    with pytest.raises(Unreachable, match="NTP"):
        centre.greet("north")


def test_a_connected_site_outlasts_its_key_missing_for_a_moment(centre, monkeypatch):
    monkeypatch.setattr(service, "Vitals", lambda *_: SimpleNamespace(health=lambda: None))
    site = service.Service(SiteKit(centre.deployment.kit("west")), stay=False)
    assert site._beat()
    centre.superlink.admit({})  # as while a kit is being copied over the server's
    assert not site._beat()
    centre.superlink.admit(centre.kit.public_keys())
    assert site._beat()

    centre.superlink.admit({})
    monkeypatch.setattr(service, "_REFUSAL_SECONDS", 0)
    assert not site._beat() and site._refusal


def test_a_revoked_site_says_so_and_exits(centre):
    deployment = centre.deployment
    done = command(
        "provision", deployment.config_file, "--out", deployment.kits, "--revoke", "west"
    )
    assert "Revoked the key of west" in done.stdout
    centre.superlink.admit(centre.kit.public_keys())
    west = deployment.site("west")
    west.ends(1)
    assert "revoked" in west.log

"""Each thing that can stand between a site and the server is named, and can be put right."""

import asyncio
import ssl
import threading
from contextlib import suppress

import pytest

import fedcxr
from fedcxr import FedcxrError
from fedcxr_server.deployment import certificates
from fedcxr_site.deployment.contact import Contact, Unreachable
from fedcxr_site.deployment.kit import SiteKit
from tests.deployment.harness import accepts, eventually, free_port


def hurdle(kit):
    try:
        Contact(SiteKit(kit)).greet(None)
    except Unreachable as failure:
        return failure.hurdle


@pytest.fixture
def running(deploy, config_for):
    deployment = deploy(config_for("north", "west"))
    deployment.server().says("Listening")
    return deployment


def inspecting_proxy(folder, server):
    """Opens TLS under a CA of its own, as a hospital's filter does. Returns its port."""
    certificates.make_authority(folder)
    certificates.certify_server(folder, ["127.0.0.1"], 1, folder / "proxy.pem")
    inward = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    inward.load_cert_chain(folder / "proxy.pem")
    outward, port = ssl.create_default_context(cafile=server.kits / "server/ca.crt"), free_port()

    async def pump(reader, writer):
        while data := await reader.read(2**16):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        with suppress(OSError, EOFError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await writer.start_tls(inward)
            back, onward = await asyncio.open_connection("127.0.0.1", server.port, ssl=outward)
            await asyncio.gather(pump(reader, onward), pump(back, writer))

    async def serve():
        await (await asyncio.start_server(relay, "127.0.0.1", port)).serve_forever()

    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    eventually(lambda: accepts(port))
    return port


def test_an_inspecting_proxy_needs_its_ca(running, tmp_path):
    kit, port = running.kit("north"), inspecting_proxy(tmp_path / "filter", running)
    proxy = {"HTTPS_PROXY": f"http://127.0.0.1:{port}"}
    untrusting = running.site("north", **proxy)
    untrusting.says("give its CA as `proxy_ca`")
    untrusting.terminate()
    untrusting.ends()
    with (kit / "site.yaml").open("a") as settings:
        print(f"proxy_ca: {tmp_path / 'filter/ca.crt'}", file=settings)
    running.site("north", **proxy)
    eventually(lambda: (kit / "audit.jsonl").exists(), "an answer through the proxy")


def test_revocation_and_renewal_reach_a_running_server(running):
    def certificate():
        return ssl.get_server_certificate(("127.0.0.1", running.port))

    before = certificate()
    assert hurdle(running.kit("west")) is None
    fedcxr.provision(running.config_file, out=running.kits, revoke=["west"], renew=True, days=400)
    eventually(lambda: hurdle(running.kit("west")) == "key", "the revocation")
    eventually(lambda: certificate() != before, "the renewal")
    assert hurdle(running.kit("north")) is None

    invitation = running.kit("north") / "federation.yaml"
    invitation.write_text(invitation.read_text().replace("127.0.0.1", "localhost"))
    assert hurdle(running.kit("north")) == "TLS"
    fedcxr.provision(running.config_file, out=running.kits, address=f"localhost:{running.port}")
    eventually(lambda: hurdle(running.kit("north")) is None, "the new name")


def test_a_closed_port_a_dead_proxy_and_a_garbled_one(deploy, config_for, monkeypatch):
    kit = deploy(config_for("north")).kit("north")
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.delenv("no_proxy", raising=False)
    assert hurdle(kit) == "port"
    monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{free_port()}")
    assert hurdle(kit) == "proxy"
    monkeypatch.setenv("HTTPS_PROXY", "http://ward:hush#hush@127.0.0.1:3128")
    with pytest.raises(FedcxrError, match="percent-encoded") as failure:
        hurdle(kit)
    assert "hush" not in str(failure.value)

"""Greeting the server, and saying what stands in the way when that fails."""

import socket
import ssl
import time
from typing import Literal
from urllib.request import getproxies, proxy_bypass

import httpx

from fedcxr.config.kit import SITE_FILE, endpoint
from fedcxr.deployment.health import HEALTH_ROUTE, Greeting, Health
from fedcxr.deployment.keys import PUBLIC_KEY_FILE, read_private_key
from fedcxr.errors import ConfigError, FedcxrError
from fedcxr_site.deployment.kit import SiteKit
from fedcxr_site.deployment.supernode import sign

Hurdle = Literal["name lookup", "proxy", "port", "TLS", "key", "clock"]

_TIMEOUT_SECONDS = 10


class Unreachable(FedcxrError):
    def __init__(self, hurdle: Hurdle, advice: str) -> None:
        super().__init__(advice)
        self.hurdle = hurdle


class Contact:
    """Dials as the SuperNode does: the same proxy, certificates and key."""

    def __init__(self, kit: SiteKit) -> None:
        self.server = endpoint(kit.invitation.address)
        self.key, self.trusted = read_private_key(kit.path), kit.trusted_certificates()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=self.trusted.decode())
        try:
            self.proxy = _proxy_for(self.server.host)
            self._client = httpx.Client(verify=tls, timeout=_TIMEOUT_SECONDS)
        except (ValueError, ImportError, httpx.InvalidURL):  # Its text could hold the password.
            raise ConfigError(
                "HTTPS_PROXY cannot be read. Write it as http://USER:PASSWORD@HOST:PORT, with "
                "any @ : / or # in the password percent-encoded."
            ) from None

    def greet(self, health: Health | None) -> Greeting:
        content = health.model_dump_json() if health else ""
        url = f"https://{self.server}{HEALTH_ROUTE}"
        request = self._client.build_request("POST", url, content=content)
        sign(request, self.key)
        try:
            response = self._client.send(request)
            greeting = Greeting.model_validate_json(response.content)
        except httpx.HTTPError as error:
            raise self._explain(error) from None
        except ValueError:
            raise Unreachable(
                "port",
                f"{self.server} answered {response.status_code}, and not as a fedcxr server does. "
                "Check that the server is running, and that no filter stands in for it.",
            ) from None
        if greeting.refusal == "key":
            raise Unreachable(
                "key",
                "The server does not accept this site's key: it is unknown there, or revoked. "
                f"Send {PUBLIC_KEY_FILE} to the coordinator.",
            )
        if greeting.refusal == "clock":
            lead = time.time() - greeting.time
            raise Unreachable(
                "clock",
                f"This machine's clock is {abs(lead):.0f} s {'ahead of' if lead > 0 else 'behind'} "
                "the server's. Turn on time synchronisation (NTP) at both.",
            )
        return greeting

    def _explain(self, error: httpx.HTTPError) -> Unreachable:
        causes: list[BaseException] = [error]
        while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
            causes.append(cause)
        dialled = self.proxy.host if self.proxy else self.server.host
        if any(isinstance(cause, socket.gaierror) for cause in causes):
            advice = "Check its spelling and this machine's DNS, or set HTTPS_PROXY."
            return Unreachable("name lookup", f"The name {dialled} cannot be looked up. {advice}")
        if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
            return Unreachable(
                "TLS",
                f"The certificate shown for {self.server} is not trusted: {error}. If a proxy or "
                f"antivirus inspects TLS, give its CA as `proxy_ca` in {SITE_FILE}. If it has "
                "expired or names another host, the coordinator must renew it.",
            )
        if isinstance(error, httpx.ProxyError) and str(error).startswith(("401", "407")):
            advice = "Set HTTPS_PROXY to http://USER:PASSWORD@HOST:PORT."
            return Unreachable("proxy", f"The proxy wants another user or password. {advice}")
        if isinstance(error, httpx.ProxyError):
            return Unreachable(
                "port",
                f"The proxy would not connect to {self.server} ({error}). The server may not be "
                "running yet, or the proxy must be told to allow that port.",
            )
        if self.proxy and isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            return Unreachable("proxy", f"The proxy {dialled} does not answer. Check HTTPS_PROXY.")
        return Unreachable(
            "port",
            f"{self.server} does not answer. The server may not be running yet, or a firewall "
            "blocks that port. If this hospital has a proxy, set HTTPS_PROXY.",
        )


def _proxy_for(host: str) -> httpx.URL | None:
    proxies = getproxies()
    url = proxies.get("https") or proxies.get("all")
    if not url or proxy_bypass(host):
        return None
    return httpx.URL(url if "://" in url else f"http://{url}")

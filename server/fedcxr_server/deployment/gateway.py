"""The one port that hospitals dial. It passes known sites' fleet calls to the SuperLink."""

import asyncio
import time
from contextlib import suppress

from pydantic import ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from fedcxr.deployment.health import HEALTH_ROUTE, MAX_CLOCK_LAG, MAX_CLOCK_LEAD, Greeting, Health
from fedcxr_server.deployment.superlink import SuperLink
from fedcxr_server.roster import Roster

FLEET = "/v1/fleet/"
# Not register-node, unregister-node or get-fab: the kit lists the keys, and no code is served.
FLEET_CALLS = frozenset(
    {
        "activate-node",
        "deactivate-node",
        "send-node-heartbeat",
        "get-run",
        "pull-messages",
        "pull-object",
        "confirm-message-received",
        "push-messages",
        "push-object",
    }
)
_MAX_BODY_BYTES = 6 * 2**20  # Flower cuts arrays into 5 MiB pieces.
_HOLD_SECONDS = 20  # A SuperNode gives up on a call after 30.


class Gateway:
    """An ASGI app. After a `trial`, sites are not told to leave: the real run is to follow."""

    def __init__(self, superlink: SuperLink, roster: Roster, *, trial: bool) -> None:
        self._superlink, self._roster, self._trial = superlink, roster, trial
        self._polls: dict[str, tuple[asyncio.AbstractEventLoop, asyncio.Event]] = {}
        self._closed = False
        superlink.on_request = self._wake

    def close(self) -> None:
        """Let go of the polls that are being held."""
        self._closed = True
        for site in list(self._polls):
            self._wake(site)

    def owes_farewell(self, site: str) -> bool:
        standing = self._roster.sites[site]
        return standing.finished and not standing.knows_it_finished and not self._trial

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(ClientDisconnect):
            outcome = await self._screen(Request(scope, receive))
            if isinstance(outcome, Response):
                await outcome(scope, receive, send)
                return
            unread: list[Message] = [{"type": "http.request", "body": outcome}]

            async def replay() -> Message:
                return unread.pop() if unread else await receive()

            await self._superlink.app(scope, replay, send)
            if scope["path"] == FLEET + "push-object":
                self._superlink.note_upload()

    async def _screen(self, request: Request) -> Response | bytes:
        """The gateway's own answer, or the body of a call for the SuperLink."""
        path = request.scope["path"]
        call = path.removeprefix(FLEET)
        if request.method != "POST" or not (call in FLEET_CALLS or path == HEALTH_ROUTE):
            return Response(status_code=404)
        # The key is checked first, so that a stranger cannot make the server read a body.
        if (signed := self._superlink.signer(request.headers)) is None:
            return _json(Greeting(time=time.time(), refusal="key"), 401)
        site, signed_at = signed
        if not -MAX_CLOCK_LEAD < time.time() - signed_at < MAX_CLOCK_LAG:
            return _json(Greeting(time=time.time(), refusal="clock"), 401)
        if (body := await _read(request)) is None:
            return Response(status_code=413)
        if path == HEALTH_ROUTE:
            return self._greet(site, body)
        if site not in self._roster.sites:
            return Response(status_code=403)

        self._roster.sites[site].last_seen = time.time()
        if call == "activate-node":
            self._superlink.end_session(site)
        elif call == "push-messages" and not self._superlink.is_own_reply(site, body):
            return Response(status_code=403)
        elif call == "pull-messages" and not await self._hold(site, request):
            return Response(media_type="application/protobuf")  # no messages
        return body

    def _greet(self, site: str, body: bytes) -> Response:
        """With no body it is `fedcxr site doctor`, which does not make the site count as up."""
        standing = self._roster.sites.get(site)
        finished = standing is not None and standing.finished and not self._trial
        if standing and body:
            with suppress(ValidationError):  # Another release: the greeting tells it so.
                standing.health = Health.model_validate_json(body)
            standing.last_seen, standing.knows_it_finished = time.time(), finished
        return _json(Greeting(time=time.time(), takes_part=bool(standing), finished=finished))

    async def _hold(self, site: str, request: Request) -> bool:
        """Keep an idle site's poll open, and say whether work came for it."""
        self._superlink.note_idle(site)
        poll = self._polls[site] = asyncio.get_running_loop(), asyncio.Event()
        until = time.monotonic() + _HOLD_SECONDS
        while self._polls[site] is poll and not await request.is_disconnected():
            poll[1].clear()
            if self._superlink.has_work(site):
                return True
            if self._closed or self.owes_farewell(site) or time.monotonic() > until:
                break
            with suppress(TimeoutError):
                await asyncio.wait_for(poll[1].wait(), 0.5)
        return False

    def _wake(self, site: str) -> None:
        if poll := self._polls.get(site):
            poll[0].call_soon_threadsafe(poll[1].set)


async def _read(request: Request) -> bytes | None:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > _MAX_BODY_BYTES:
            return None
    return bytes(body)


def _json(greeting: Greeting, status: int = 200) -> Response:
    return JSONResponse(greeting.model_dump(), status)

"""A hospital's client: it dials out, answers the server, and reconnects for as long as it takes."""

import logging
import math
import threading
import time
from contextlib import suppress

import filelock

from fedcxr.deployment.exporter import exporting
from fedcxr.deployment.health import BEAT_SECONDS, VERSION
from fedcxr.errors import FedcxrError
from fedcxr.machine import cores
from fedcxr_site.app import client_app
from fedcxr_site.deployment.contact import Contact, Unreachable
from fedcxr_site.deployment.kit import SiteKit
from fedcxr_site.deployment.supernode import run_supernode
from fedcxr_site.deployment.vitals import Vitals
from fedcxr_site.site import Site

logger = logging.getLogger(__name__)

_REDIAL_SECONDS = 1
_REFUSAL_SECONDS = 60  # A key goes missing for a moment when a kit is copied over the server's.


class Service:
    """Unless told to `stay`, it returns once the server needs nothing more from it."""

    def __init__(self, kit: SiteKit, *, stay: bool) -> None:
        settings = kit.settings
        self._kit, self._stay, self._contact = kit, stay, Contact(kit)
        site = Site(
            settings,
            settings.policy,
            folder=kit.path,
            results=kit.runs,
            threads=settings.threads or cores(),
            report=lambda cause: logger.error("A request failed. %s", cause),
            labels=settings.labels,
            many_runs=True,
        )
        self._vitals = Vitals(site, kit)
        self._over = threading.Event()
        self._refusal: Unreachable | None = None
        self._last_accepted = -math.inf
        self._news = ""

    def run(self, metrics: tuple[int | None, str]) -> None:
        lock = filelock.FileLock(self._kit.path / ".lock", timeout=5)
        try:
            with lock, exporting(self._vitals.collect, *metrics):
                threading.Thread(target=self._keep_beating, daemon=True).start()
                self._serve()
        except filelock.Timeout:
            raise FedcxrError(f"Another process is using {self._kit.path}. Stop it.") from None
        finally:
            self._over.set()
        if self._refusal:
            raise self._refusal

    def _serve(self) -> None:
        app, contact = client_app(self._vitals), self._contact
        while not self._over.is_set():
            if self._beat():
                run_supernode(app, str(contact.server), contact.trusted, contact.key, self._beat)
            if not self._over.is_set():
                time.sleep(_REDIAL_SECONDS)

    def _keep_beating(self) -> None:
        """From a thread, so that the server can tell a long round from a dead site."""
        while not self._over.wait(BEAT_SECONDS):
            with suppress(OSError):
                self._beat()

    def _beat(self) -> bool:
        """Report this site's health, and say whether there may be work to wait for."""
        if self._over.is_set():
            return False
        try:
            greeting = self._contact.greet(self._vitals.health())
        except Unreachable as hurdle:
            self._vitals.connected = False
            if hurdle.hurdle == "key" and time.monotonic() > self._last_accepted + _REFUSAL_SECONDS:
                self._refusal = hurdle
                self._over.set()
            else:
                self._tell(hurdle.hurdle, f"{hurdle} Trying again.")
            return False
        self._vitals.connected, self._last_accepted = True, time.monotonic()
        if greeting.finished and not self._stay:
            self._over.set()
            return False
        news = f"Connected to {self._contact.server} as {self._kit.invitation.site}."
        if greeting.version != VERSION:
            news += f" It runs fedcxr {greeting.version}, not {VERSION}; install that here."
        if not greeting.takes_part:
            news += " Its present run does not include this site."
        self._tell(news, news)
        return greeting.takes_part

    def _tell(self, topic: str, news: str) -> None:
        if topic != self._news:
            self._news = topic
            logger.info("%s", news)

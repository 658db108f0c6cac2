"""One run between real hospitals, from opening the port to the last farewell."""

import logging
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from fedcxr.config.kit import Endpoint
from fedcxr.deployment.exporter import exporting
from fedcxr.deployment.supervisor import supervisor_pid
from fedcxr.errors import ConfigError, FedcxrError
from fedcxr_server.app import server_app
from fedcxr_server.deployment.gateway import Gateway
from fedcxr_server.deployment.kit import ServerKit
from fedcxr_server.deployment.listener import listening
from fedcxr_server.deployment.status import SiteStatus, Status
from fedcxr_server.deployment.superlink import SuperLink
from fedcxr_server.link import SitesFailed
from fedcxr_server.monitor import Monitor
from fedcxr_server.roster import Roster
from fedcxr_server.run_folder import RunFolder
from fedcxr_server.state import ServerState

logger = logging.getLogger(__name__)

_TICK_SECONDS, _FAREWELL_SECONDS = 1, 30


class Service:
    def __init__(self, kit: ServerKit, folder: RunFolder, *, trial: bool) -> None:
        config = folder.config
        self._kit, self._folder = kit, folder
        self._roster = Roster(config.sites, config.federation)
        self._monitor = Monitor(folder, self._roster, self._announce)
        self._superlink = SuperLink(config.sites)
        self._gateway = Gateway(self._superlink, self._roster, trial=trial)
        self._up: set[str] = set()

    def run(self, where: Endpoint, metrics: tuple[int | None, str]) -> None:
        self._check_kit()
        with (
            exporting(self._monitor.collect, *metrics),
            listening(self._gateway, self._kit, where) as tls,
            self._housekeeping(tls),
        ):
            logger.info(
                "Listening on %s. Quorum: %d of %d sites.",
                where,
                self._monitor.quorum,
                len(self._roster.sites),
            )
            try:
                self._superlink.serve(server_app(self._folder, self._monitor.observe, self._roster))
            except SitesFailed as failure:
                raise FedcxrError(
                    f"Too few sites answered.\n{failure}\nNo completed round is lost. Start the "
                    "server again once they are back, or with a lower `federation.quorum` or a "
                    "longer deadline."
                ) from None
            finally:
                self._say_farewell()

    def _check_kit(self) -> None:
        keys, sites = self._kit.public_keys(), self._roster.sites
        self._superlink.admit(keys)
        self._monitor.expiries = self._kit.expiries()
        if self._monitor.expiries["server"] < time.time():
            raise ConfigError("The server's certificate has expired. `fedcxr provision --renew`.")
        if keyless := [site for site in sites if site not in keys]:
            problem = f"{self._kit.path} has no key for {', '.join(keyless)}"
            if len(sites) - len(keyless) < self._monitor.quorum:
                raise ConfigError(
                    f"{problem}, so the quorum cannot be met. Run `fedcxr provision` with this "
                    "config, or lower `federation.quorum`."
                )
            logger.warning(
                "%s. Such a site is waited for like any other. Register a key with `fedcxr "
                "provision`, or shorten `federation.join_deadline` and `silence_deadline`.",
                problem,
            )

    def _announce(self, phase: str, state: ServerState) -> None:
        rounds = self._folder.config.rounds
        if phase == "training":
            last = state.round == rounds
            phase = "validating" if last else f"round {state.round + 1} of {rounds}"
        logger.info("%s.", phase.capitalize())

    def _say_farewell(self) -> None:
        until = time.monotonic() + _FAREWELL_SECONDS
        while time.monotonic() < until and any(
            self._gateway.owes_farewell(site) and self._roster.is_up(site)
            for site in self._roster.sites
        ):
            time.sleep(0.1)

    @contextmanager
    def _housekeeping(self, tls: ssl.SSLContext) -> Iterator[None]:
        over = threading.Event()

        def keep_house() -> None:
            while not over.wait(_TICK_SECONDS):
                self._tick(tls)

        self._tick(tls)
        thread = threading.Thread(target=keep_house, daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            self._tick(tls)

    def _tick(self, tls: ssl.SSLContext) -> None:
        """Revocations and renewals take effect here. A full disk must stop neither."""
        with suppress(OSError, ConfigError):
            self._superlink.admit(self._kit.public_keys())
            if (expiries := self._kit.expiries()) != self._monitor.expiries:
                tls.load_cert_chain(self._kit.identity_file)
                self._monitor.expiries = expiries
        up = set(filter(self._roster.is_up, self._roster.sites))
        for site in sorted(up ^ self._up):
            if not self._roster.sites[site].finished:
                logger.info("Site %s is %s.", site, "up" if site in up else "down")
        self._up = up
        with suppress(OSError):
            self._status().save(self._folder.path)

    def _status(self) -> Status:
        monitor, supervisor = self._monitor, psutil.Process(supervisor_pid())
        return Status(
            written=time.time(),
            pid=supervisor.pid,
            process_started=supervisor.create_time(),
            phase=monitor.phase,
            rounds_completed=max(monitor.state.round, 0),
            rounds=self._folder.config.rounds,
            quorum=monitor.quorum,
            sites={
                site: SiteStatus(
                    up=self._roster.is_up(site),
                    last_seen=standing.last_seen,
                    awaited_since=standing.awaited_since,
                    last_round=monitor.state.accepted.get(site, 0),
                    health=standing.health,
                    trouble=standing.trouble,
                    finished=standing.finished,
                )
                for site, standing in self._roster.sites.items()
            },
        )

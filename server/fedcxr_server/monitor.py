"""A run as Prometheus metrics, the same in a simulation and between hospitals."""

import shutil
import time
from collections.abc import Iterator

from prometheus_client import Histogram
from prometheus_client.core import Metric

from fedcxr.deployment.exporter import DURATION_BUCKETS, family, health_families
from fedcxr.deployment.health import VERSION
from fedcxr_server.federation import PHASES, Observer, finishing_rounds
from fedcxr_server.link import FAILURE_REASONS
from fedcxr_server.roster import Roster
from fedcxr_server.run_folder import RunFolder
from fedcxr_server.state import RoundLog, ServerState


class Monitor:
    """Observes a run, and passes each phase on to `then`."""

    def __init__(self, folder: RunFolder, roster: Roster, then: Observer) -> None:
        self._folder, self._config, self._roster, self._then = folder, folder.config, roster, then
        self.phase, self.state = PHASES[0], folder.state()
        self.expiries: dict[str, float] = {}
        sites = len(roster.sites)
        self.quorum = roster.patience.needed(sites) if roster.patience else sites
        self._since = time.time()
        self._spent = dict.fromkeys(PHASES, 0.0)
        self._round_seconds = Histogram(
            "fedcxr_round_duration_seconds",
            "How long each round took, from its requests to its checkpoint.",
            buckets=DURATION_BUCKETS,
            registry=None,
        )

    def observe(self, phase: str, state: ServerState) -> None:
        now = time.time()
        if self.phase == "training" and state.round > self.state.round:
            self._round_seconds.observe(now - self._since)
        self._spent[self.phase] += now - self._since
        self.phase, self.state, self._since = phase, state, now
        self._then(phase, state)

    def collect(self) -> Iterator[Metric]:
        yield from self._progress()
        yield from self._sites()
        yield from self._learning()
        disk = shutil.disk_usage(self._folder.path)
        yield family("disk_free_bytes", "Free space on the run folder's disk.", disk.free)
        yield family(
            "certificate_expiry_timestamp_seconds",
            "When a certificate expires.",
            self.expiries,
            "certificate",
        )

    def _progress(self) -> Iterator[Metric]:
        patience = self._roster.patience
        yield family("server_info", "The server's release.", {VERSION: 1}, "version")
        current = {phase: float(phase == self.phase) for phase in PHASES}
        yield family("phase", "1 for the phase that the run is in.", current, "phase")
        yield family("phase_seconds_total", "Time in finished steps.", self._spent, "phase")
        yield family("step_start_timestamp_seconds", "When this round or phase began.", self._since)
        yield family("rounds_completed", "Rounds in the checkpoint.", max(self.state.round, 0))
        yield family("rounds_planned", "Rounds in the config.", self._config.rounds)
        yield from self._round_seconds.collect()
        yield family("quorum_sites", "Sites that must answer each step.", self.quorum)
        rounds = finishing_rounds(self._config) if self.phase == "finishing" else 1
        deadline = patience.round_deadline * rounds if patience else None
        yield family("round_deadline_seconds", "The longest wait for a step.", deadline)

    def _sites(self) -> Iterator[Metric]:
        roster, now = self._roster, time.time()
        sites = roster.sites.items()
        per_site: dict[tuple[str, str], dict[str, float | None]] = {
            ("site_up", "1 if the site was heard from lately."): {
                site: roster.is_up(site) for site in roster.sites
            },
            ("site_finished", "1 once the site has the final model."): {
                site: standing.finished for site, standing in sites
            },
            ("site_last_seen_timestamp_seconds", "When the site was last heard from."): {
                site: standing.last_seen for site, standing in sites
            },
            ("site_awaited_seconds", "How long the server has waited for the site's answer."): {
                site: now - (standing.awaited_since or now) for site, standing in sites
            },
            ("site_last_round", "The last round that used the site's update."): {
                site: self.state.accepted.get(site, 0) for site in roster.sites
            },
            ("site_request_bytes_total", "Bytes of requests to the site."): {
                site: standing.bytes_sent for site, standing in sites
            },
            ("site_reply_bytes_total", "Bytes of replies from the site."): {
                site: standing.bytes_received for site, standing in sites
            },
        }
        for (name, meaning), values in per_site.items():
            yield family(name, meaning, values, "site")
        failures = {
            (site, reason): standing.failures[reason]
            for site, standing in sites
            for reason in FAILURE_REASONS
        }
        yield family("site_failures_total", "Requests that failed.", failures, "site", "reason")
        yield from health_families({site: held.health for site, held in sites if held.health})

    def _learning(self) -> Iterator[Metric]:
        log, training = self.state.log, self._config.training
        last = log[-1] if log else RoundLog(round=0)
        scores = {site: score for line in log for site, score in line.validation.items()}
        films = training.local_steps * training.batch_size
        alignment = {
            (site, self._config.alignment.method): loss
            for site, loss in last.alignment_loss.items()
        }
        yield family("round_contributors", "Sites in the last round.", len(last.contributors))
        yield family(
            "alignment_loss", "Squared MMD, or the adversarial loss.", alignment, "site", "method"
        )
        yield family("dro_group_weight", "A group's weight.", last.group_weights, "group")
        per_site: dict[tuple[str, str], dict[str, float | None]] = {
            ("training_loss", "Mean loss in the last round."): dict(last.training_loss),
            ("validation_loss", "The latest validation loss."): {
                site: score.loss for site, score in scores.items()
            },
            ("validation_auroc", "The latest validation AUROC."): {
                site: score.auroc for site, score in scores.items()
            },
            ("site_round_seconds", "The site's own time in the last round."): dict(
                last.site_seconds
            ),
            ("site_training_films_per_second", "Films trained on, over the site's own time."): {
                site: films / seconds for site, seconds in last.site_seconds.items() if seconds > 0
            },
        }
        for (name, meaning), values in per_site.items():
            yield family(name, meaning, values, "site")

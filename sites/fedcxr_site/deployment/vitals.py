"""Watching a site at work: its health for the server, its log, and its own metrics."""

import logging
import shutil
import time
from collections import Counter
from collections.abc import Iterator

import torch
from prometheus_client import Histogram
from prometheus_client.core import Metric
from torch.optim.optimizer import register_optimizer_step_post_hook

from fedcxr.deployment.exporter import DURATION_BUCKETS, family, health_families
from fedcxr.deployment.health import Activity, Health
from fedcxr.protocol import Describe, Failure, Finish, Join, Reply, Train, Trained
from fedcxr.records import Record, walk
from fedcxr_site.app import Answerer
from fedcxr_site.deployment.kit import SiteKit

logger = logging.getLogger(__name__)

_ACTIVITIES: dict[type[Record], Activity] = {
    Join: "loading",
    Describe: "describing",
    Train: "training",
    Finish: "finishing",
}


class Vitals:
    """Stands between the ClientApp and the site."""

    def __init__(self, site: Answerer, kit: SiteKit) -> None:
        self._site, self._kit = site, kit
        self.connected = False
        self._activity: Activity = "idle"
        self._steps = self._round = self._released_bytes = 0
        self._failures = Counter[str]()
        self._last = Trained(validation=None)
        self._seconds = Histogram(
            "fedcxr_local_request_duration_seconds",
            "How long the site worked on each request.",
            ["activity"],
            buckets=DURATION_BUCKETS,
            registry=None,
        )
        register_optimizer_step_post_hook(self._count_step)

    def _count_step(self, *_: object) -> None:
        self._steps += 1

    def answer(self, request: Record) -> Reply:
        activity = self._activity = _ACTIVITIES.get(type(request), "idle")
        if isinstance(request, Join):
            logger.info("Joining run %s, and loading the data.", request.run)
        started = time.monotonic()
        reply = self._site.answer(request)
        self._activity, seconds = "idle", time.monotonic() - started
        self._seconds.labels(activity).observe(seconds)
        self._released_bytes += sum(getattr(part, "nbytes", 0) for _, part in walk(reply))
        if isinstance(reply, Failure):
            self._failures[reply.kind] += 1
        elif isinstance(request, Train) and isinstance(reply, Trained) and reply.update:
            self._round, self._last = request.after_round + 1, reply
            logger.info("Trained round %d in %.1f s.", self._round, seconds)
        elif isinstance(request, Finish):
            folder = self._kit.mark_latest(request.run)
            logger.info("The model and this site's profile are in %s.", folder)
        return reply

    def health(self) -> Health:
        return Health(
            activity=self._activity,
            steps=self._steps,
            disk_free_bytes=shutil.disk_usage(self._kit.path).free,
            gpu_memory_bytes=torch.cuda.max_memory_reserved() if torch.cuda.is_initialized() else 0,
        )

    def collect(self) -> Iterator[Metric]:
        losses, validation = self._last.losses.values(), self._last.validation
        films = sum(loss.films for loss in losses)
        yield from health_families({self._kit.invitation.site: self.health()})
        yield from self._seconds.collect()
        yield family("local_connected", "1 if the server answers this site.", self.connected)
        yield family("local_round", "The last round trained here.", self._round)
        yield family("local_failures_total", "Failed requests.", dict(self._failures), "reason")
        yield family("local_released_bytes_total", "Bytes of arrays sent.", self._released_bytes)
        loss = sum(loss.total for loss in losses) / films if films else None
        yield family("local_training_loss", "Mean loss in the last round.", loss)
        auroc = validation.auroc if validation else None
        yield family("local_validation_auroc", "AUROC before the last round.", auroc)

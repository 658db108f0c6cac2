"""Serving Prometheus metrics."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from prometheus_client import CollectorRegistry, disable_created_metrics, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fedcxr.deployment.health import Health
from fedcxr.errors import ConfigError

DURATION_BUCKETS = (0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200)
_MAX_SCRAPE_INTERVAL = 60


def family(
    name: str,
    meaning: str,
    values: Mapping[Any, float | None] | float | None,
    *labels: str,
) -> Metric:
    """A counter if `name` ends in `_total`, or else a gauge. Unknown values are left out.

    `values` are keyed by their label, or by a tuple if there are several `labels`.
    """
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"fedcxr_{name}", meaning, labels=labels)
    for key, value in values.items() if isinstance(values, Mapping) else [((), values)]:
        if value is not None:
            metric.add_metric([key] if isinstance(key, str) else key, value)
    return metric


def health_families(sites: Mapping[str, Health]) -> Iterator[Metric]:
    """A site exports these itself, and the server for those that Prometheus cannot reach."""
    for name, meaning, field in (
        ("site_training_steps_total", "Optimiser steps taken.", "steps"),
        ("site_disk_free_bytes", "Free space on the disk of the site's kit.", "disk_free_bytes"),
        ("site_gpu_memory_bytes", "Peak GPU memory of the site; 0 on a CPU.", "gpu_memory_bytes"),
    ):
        values = {site: getattr(health, field) for site, health in sites.items()}
        yield family(name, meaning, values, "site")
    activities = {(site, health.activity): 1.0 for site, health in sites.items()}
    yield family("site_activity", "1 for what the site is doing.", activities, "site", "activity")


class _Collector(Collector):
    def __init__(self, collect: Callable[[], Iterable[Metric]]) -> None:
        self._collect = collect
        self._times = deque[float](maxlen=2)
        self._scraped = threading.Event()

    def collect(self) -> Iterable[Metric]:
        metrics = list(self._collect())
        self._times.append(time.monotonic())
        self._scraped.set()
        return metrics

    def await_last_scrape(self) -> None:
        """Otherwise Prometheus could not tell a run that ended from a server that died."""
        self._scraped.clear()
        if len(self._times) == 2:
            interval = min(self._times[1] - self._times[0], _MAX_SCRAPE_INTERVAL)
            if self._scraped.wait(self._times[1] + 1.5 * interval - time.monotonic()):
                time.sleep(0.5)  # for the answer to be sent


@contextmanager
def exporting(
    collect: Callable[[], Iterable[Metric]], port: int | None, host: str
) -> Iterator[None]:
    """Serve /metrics while the block runs, if there is a `port`."""
    if port is None:
        yield
        return
    disable_created_metrics()  # type: ignore[no-untyped-call]
    registry, collector = CollectorRegistry(), _Collector(collect)
    registry.register(collector)
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, OverflowError) as error:
        raise ConfigError(
            f"Cannot serve metrics on {host}, port {port} ({error}). Choose another --metrics-port."
        ) from None
    try:
        yield
        collector.await_last_scrape()
    finally:
        server.shutdown()
        server.server_close()

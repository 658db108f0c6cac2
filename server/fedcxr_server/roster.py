"""What the server knows of each site at this moment. None of it is checkpointed."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from fedcxr.config.federation import Patience
from fedcxr.deployment.health import BEAT_SECONDS, Health

_DOWN_AFTER = 5 * BEAT_SECONDS


@dataclass
class Standing:
    last_seen: float | None = None
    health: Health | None = None
    awaited_since: float | None = None
    trouble: str | None = None  # completes "site NAME ...", until it next answers
    failures: Counter[str] = field(default_factory=Counter)
    bytes_sent: int = 0
    bytes_received: int = 0
    finished: bool = False
    knows_it_finished: bool = False


class Roster:
    """Without `patience` the sites are simulated: always up, and asked again only if lost."""

    def __init__(self, sites: Iterable[str], patience: Patience | None = None) -> None:
        self.sites = {site: Standing() for site in sorted(sites)}
        self.patience = patience
        self._started = time.time()

    def silence(self, site: str) -> float:
        """Seconds since the site was heard from, or since this server began listening."""
        return time.time() - (self.sites[site].last_seen or self._started)

    def is_up(self, site: str) -> bool:
        heard = self.sites[site].last_seen is not None and self.silence(site) < _DOWN_AFTER
        return heard or self.patience is None

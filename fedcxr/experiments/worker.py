"""A warm process that plays some of a simulation's hospitals."""

import fedcxr.offline  # noqa: F401

# isort: split
from functools import partial
from pathlib import Path

from flwr.app import Context, Message, RecordDict

from fedcxr.bundle import file_name
from fedcxr.config.model import COMPACT
from fedcxr.config.run import Config

Outcome = tuple[Message, str | None]
"""A reply, and why it is a failure if it is: in a simulation, the user may know."""


class Worker:
    def __init__(self, config: Config, run: Path, threads: int) -> None:
        # Imported here, so that the server's process can name this class without loading them.
        from fedcxr_site.app import client_app
        from fedcxr_site.site import Site
        from fedcxr_site.workplace import Workplace

        if config.model.encoder != COMPACT:
            import timm  # noqa: F401  While the server is still loading the weights.

        self._causes: dict[str, str] = {}
        workplace = Workplace()
        # A site costs nothing until it joins, and any may come here from a worker that is lost.
        self._apps = {
            name: client_app(
                Site(
                    config.sites[name],
                    config.policy,
                    folder=run / "sites" / file_name(name),
                    results=run,
                    threads=threads,
                    report=partial(self._causes.__setitem__, name),
                    workplace=workplace,
                )
            )
            for name in config.sites
        }

    def answer(self, site: str, message: Message) -> Outcome:
        metadata = message.metadata
        context = Context(metadata.run_id, metadata.dst_node_id, {}, RecordDict(), {})
        return self._apps[site](message, context), self._causes.pop(site, None)

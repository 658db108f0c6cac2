"""A run from start to finish: join, warm start, rounds, finish. It resumes at any of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fedcxr.aggregates import FeatureSummary
from fedcxr.bundle import Bundle
from fedcxr.methods.standardisation import pool
from fedcxr.methods.warm_start import warm_start
from fedcxr.protocol import Describe, Finish, Join, Train
from fedcxr.records import Tensors
from fedcxr_server import census, rounds
from fedcxr_server.checks import check_reply
from fedcxr_server.link import Grid, Link, SitesFailed
from fedcxr_server.run_folder import RunFolder
from fedcxr_server.state import RoundLog, ServerState
from fedcxr_server.summary import summarise_run

Observer = Callable[[str, ServerState], None]
"""Told the name of each phase as it begins: joining, warm start, training, finishing, done."""


class Federation:
    def __init__(self, grid: Grid, folder: RunFolder, observe: Observer) -> None:
        self._folder, self._config, self._observe = folder, folder.config, observe
        self._start, self._state = folder.start(), folder.state()
        self._link = Link(grid, partial(check_reply, start=self._start))

    def run(self) -> None:
        self._observe("joining", self._state)
        self._join()
        if not self._state.log:
            self._observe("warm start", self._state)
            self._warm_start()
        while not self._state.training_is_over:
            self._observe("training", self._state)
            self._round()
        self._observe("finishing", self._state)
        self._finish()
        self._observe("done", self._state)

    def _join(self) -> None:
        config, state = self._config, self._state
        common: dict[str, Any] = {"recipe": config.recipe(), "weights": self._start.weights}
        joined = self._link.ask(
            {
                name: Join(run=state.run, site=name, labels=site.labels, **common)
                for name, site in config.sites.items()
            }
        )
        if changed := [
            site
            for site, was in state.joined.items()
            if joined[site].fingerprint != was.fingerprint
        ]:
            reason = "has other data than when the run began; put it back, or start a new run"
            raise SitesFailed(dict.fromkeys(changed, reason))
        if not state.joined:
            briefing, groups = census.brief(config, joined), census.initial_groups(config, joined)
            self._save(state.replace(joined=joined, briefing=briefing, groups=groups))

    def _warm_start(self) -> None:
        config, state, start = self._config, self._state, self._start
        assert state.briefing is not None
        weights, briefing = {name: start.weights[name] for name in start.shared}, state.briefing
        if config.warm_start or config.site_standardisation:
            fit = warm_start(
                self._describe(0, {}),
                len(config.task.classes),
                config.shrinkage,
                per_site=config.site_standardisation,
            )
            fitted = {"feature_mean": fit.feature_mean, "feature_scale": fit.feature_scale}
            if config.warm_start:
                fitted |= {"head.weight": fit.weight, "head.bias": fit.bias}
            weights |= {name: array.astype(np.float32) for name, array in fitted.items()}
            briefing = briefing.replace(reference=fit.reference)
        controlled = start.parameters if config.aggregation.method == "scaffold" else ()
        control = {name: np.zeros_like(weights[name]) for name in controlled}
        log = (RoundLog(round=0),)
        self._save(state.replace(weights=weights, briefing=briefing, control=control, log=log))

    def _round(self) -> None:
        state = self._state
        requests = {
            site: Train(
                **self._step(site, state.round, state.weights),
                best_round=state.best.round if state.best else 0,
                learning_rate_scale=rounds.next_scale(state, self._config),
                control=state.control,
                groups=state.groups,
                embeddings=state.embeddings,
                summaries=state.summaries,
            )
            for site in rounds.trainers(state, self._config)
        }
        self._save(rounds.advance(state, self._link.ask(requests), self._config, self._start))

    def _finish(self) -> None:
        config, state = self._config, self._state
        assert state.briefing is not None
        chosen = rounds.choose(state, config)
        reference = state.briefing.reference if config.site_standardisation else None
        if chosen.round > 0 and config.site_standardisation:
            summaries = self._describe(chosen.round, chosen.weights)
            reference = pool(summaries, len(config.task.classes))
        finished = self._link.ask(
            {
                site: Finish(**self._step(site, chosen.round, chosen.weights), reference=reference)
                for site in config.sites
            }
        )
        weights = self._start.weights | chosen.weights
        bundle = Bundle.of(config.recipe(), weights, state.briefing.class_mix, reference)
        self._folder.finish(bundle, summarise_run(config, state, chosen, finished))

    def _describe(self, after_round: int, weights: Tensors) -> list[FeatureSummary]:
        replies = self._link.ask(
            {
                site: Describe(**self._step(site, after_round, weights))
                for site in self._config.labelled_sites
            }
        )
        summaries = [reply.summary for reply in replies.values() if reply.summary]
        census.require_every_class(
            self._config, (label for held in summaries for label in held.classes)
        )
        return summaries

    def _step(self, site: str, after_round: int, weights: Tensors) -> dict[str, Any]:
        return {
            "run": self._state.run,
            "site": site,
            "after_round": after_round,
            "weights": weights,
            "briefing": self._state.briefing,
            "accepted_round": self._state.accepted.get(site, 0),
        }

    def _save(self, state: ServerState) -> None:
        self._folder.save(state)
        self._state = state

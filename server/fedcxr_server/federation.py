"""A run from start to finish: join, warm start, rounds, finish. It resumes at any of them."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import replace
from typing import Any

import numpy as np

from fedcxr.aggregates import FeatureSummary
from fedcxr.bundle import Bundle
from fedcxr.config.run import Config
from fedcxr.errors import FedcxrError
from fedcxr.methods.calibration import pool_calibration
from fedcxr.methods.dro import GroupWeights
from fedcxr.methods.rounding import rounded
from fedcxr.methods.standardisation import pool
from fedcxr.methods.warm_start import warm_start
from fedcxr.protocol import (
    Describe,
    Described,
    Finish,
    Finished,
    Join,
    Joined,
    Reply,
    Request,
    Train,
)
from fedcxr.records import Tensors
from fedcxr_server import census, rounds
from fedcxr_server.checks import BadReply, check_reply
from fedcxr_server.link import Grid, Link, Wait
from fedcxr_server.roster import Roster
from fedcxr_server.run_folder import RunFolder
from fedcxr_server.state import Candidate, Ending, RoundLog, ServerState
from fedcxr_server.summary import summarise_run, warn_of_empty_groups

logger = logging.getLogger(__name__)

Observer = Callable[[str, ServerState], None]
"""Told the name of each phase as it begins: joining, warm start, training, finishing, done."""

PHASES = ("joining", "warm start", "training", "finishing", "done")
_MAX_STATISTICS = 2**24  # numbers in a reply, besides an update and its control


def finishing_rounds(config: Config) -> int:
    """How many rounds' time finishing may take: a site trains its whole baseline in it."""
    return 1 + config.rounds * config.evaluation.local_baseline


class Federation:
    def __init__(
        self, grid: Grid, folder: RunFolder, observe: Observer, roster: Roster | None = None
    ) -> None:
        self._folder, self._observe = folder, observe
        self._roster = roster or Roster(folder.config.sites)
        census.require_healthy_class(folder.config)
        self._tally = folder.tally()
        self._start, self._state, self._ending = folder.start(), folder.state(), folder.ending()
        most = 2 * sum(array.size for array in self._start.weights.values()) + _MAX_STATISTICS
        self._link = Link(grid, self._roster, self._invitation, self._accept, most)

    @property
    def _config(self) -> Config:
        """The run's settings, without the sites that have yet to join."""
        config = self._folder.config
        sites = {name: site for name, site in config.sites.items() if name in self._state.joined}
        return config.model_copy(update={"sites": sites})

    def run(self) -> None:
        self._observe("joining", self._state)
        # A hospital that has finished may have left, and any other is rejoined on demand.
        if self._ending is None or self._roster.patience is None:
            self._join()
        if not self._state.log:
            self._observe("warm start", self._state)
            self._warm_start()
        while not self._state.training_is_over:
            self._observe("training", self._state)
            self._admit_latecomers()
            self._round()
        self._observe("finishing", self._state)
        self._finish()
        self._observe("done", self._state)

    def _wait(self, asked: Sized, *, gathering: bool = False) -> Wait:
        """People start the hospitals by hand, so when `gathering` silence means nothing."""
        patience = self._roster.patience
        if patience is None:
            return Wait(len(asked))
        if gathering:
            return Wait(patience.needed(len(asked)), patience.join_deadline)
        return Wait(patience.needed(len(asked)), patience.round_deadline, patience.silence_deadline)

    def _invitation(self, site: str) -> Join:
        config = self._folder.config
        return Join(
            run=self._state.run,
            site=site,
            labels=config.sites[site].labels,
            recipe=config.recipe(),
            weights=self._start.weights,
        )

    def _accept(self, site: str, reply: Reply, request: Request[Any]) -> None:
        check_reply(reply, request, self._start)
        joined = self._state.joined
        if isinstance(reply, Joined) and reply.fingerprint != joined.get(site, reply).fingerprint:
            raise BadReply(
                "has other data than when the run began; put it back, or start a new run"
            )
        self._tally = self._tally.add(site, request, reply)
        if isinstance(reply, Joined) and joined and site not in joined:
            logger.info("Site %s has joined late.", site)
            state = self._state.replace(joined=dict(sorted((joined | {site: reply}).items())))
            if state.groups and not state.training_is_over:
                state = state.replace(groups=_with_groups_of(reply, state.groups))
            self._save(state)
        elif isinstance(reply, Finished) and self._ending:
            self._end(self._ending.replace(finished=self._ending.finished | {site: reply}))
            if self._folder.summary() is not None:  # The others that missed the end may never come.
                self._publish(rounds.choose(self._state, self._config))

    def _join(self) -> None:
        config = self._folder.config
        wait = replace(self._wait(config.sites, gathering=True), one_of=config.labelled_sites)
        if self._state.joined and (patience := self._roster.patience):
            wait = replace(wait, silence=patience.silence_deadline)
        joined, _ = self._link.ask({site: self._invitation(site) for site in config.sites}, wait)
        if not self._state.joined:
            briefing, groups = census.brief(config, joined), census.initial_groups(config, joined)
            self._save(self._state.replace(joined=joined, briefing=briefing, groups=groups))

    def _admit_latecomers(self) -> None:
        absent = self._folder.config.sites.keys() - self._state.joined.keys()
        if late := sorted(filter(self._roster.is_up, absent)):
            wait = self._wait(late)
            invitations = {site: self._invitation(site) for site in late}
            self._link.ask(invitations, Wait(0, wait.deadline, wait.silence))

    def _warm_start(self) -> None:
        config, state, start = self._config, self._state, self._start
        assert state.briefing is not None
        weights, briefing = {name: start.weights[name] for name in start.shared}, state.briefing
        if config.warm_start or config.site_standardisation:
            summaries = _summaries(self._describe(0, {}))
            if lacking := self._undescribed(summaries):
                raise FedcxrError(
                    f"No site released feature statistics of {lacking[0]!r}: each has too few "
                    "such patients, or its policy withholds them. To train without any, start a "
                    "new run with `warm_start: false` and `site_standardisation: false`."
                )
            fit = warm_start(
                summaries,
                len(config.task.classes),
                config.shrinkage,
                per_site=config.site_standardisation,
            )
            fitted = {"feature_mean": fit.feature_mean, "feature_scale": fit.feature_scale}
            if config.warm_start:
                weight = start.weights["head.weight"] + fit.weight  # The first is a finder's.
                fitted |= {"head.weight": weight, "head.bias": fit.bias}
            weights |= {name: array.astype(np.float32) for name, array in fitted.items()}
            briefing = briefing.replace(reference=fit.reference)
        controlled = start.parameters if config.aggregation.method == "scaffold" else ()
        control = {name: np.zeros_like(weights[name]) for name in controlled}
        log = (RoundLog(round=0),)
        self._save(state.replace(weights=weights, briefing=briefing, control=control, log=log))

    def _round(self) -> None:
        config, state = self._config, self._state
        step = self._step(state.round, state.weights)
        control = rounded(state.control, self._start.rounded)
        requests = {
            site: Train(
                **step(site),
                best_round=state.best.round if state.best else 0,
                learning_rate_scale=rounds.next_scale(state, config),
                control=control,
                groups=state.groups,
                embeddings=state.embeddings,
                summaries=state.summaries,
            )
            for site in rounds.trainers(state, config)
        }
        # Left to themselves, sites without labels would train the model on its own guesses.
        wait = replace(self._wait(requests), one_of=config.labelled_sites)
        updates = rounds.Updates(state, config)
        replies, absent = self._link.ask(requests, wait, updates.absorb)
        after = rounds.advance(state, replies, updates, config, self._start)
        if after.round > state.round:
            unjoined = sorted(self._folder.config.sites.keys() - state.joined.keys())
            absent |= dict.fromkeys(unjoined, "has not joined")
            after = after.replace(log=(*after.log[:-1], after.log[-1].replace(absent=absent)))
        self._save(after)

    def _finish(self) -> None:
        chosen, sites = rounds.choose(self._state, self._config), self._folder.config.sites
        ending = self._end(self._ending or self._prepare_ending(chosen))
        step = self._step(chosen.round, chosen.weights)
        requests = {
            site: Finish(**step(site), reference=ending.reference, calibration=ending.calibration)
            for site in sites
            if site not in ending.finished
        }
        if self._folder.summary() is None:
            wait = self._wait(sites)
            needed = wait.needed - len(ending.finished)
            self._link.ask(
                requests, Wait(needed, wait.deadline * finishing_rounds(self._config), wait.silence)
            )
            self._publish(chosen)
            return
        try:  # The run was started again for the sites that missed its end.
            deadline = self._wait(sites, gathering=True).deadline
            self._link.ask(requests, Wait(len(requests), deadline, math.inf))
        finally:
            self._publish(chosen)

    def _prepare_ending(self, chosen: Candidate) -> Ending:
        config, briefing = self._config, self._state.briefing
        assert briefing is not None
        settings, classes = config.evaluation, config.task.classes
        reference = briefing.reference if config.site_standardisation else None
        has_moved = reference is not None and chosen.round > 0
        if not (has_moved or settings.calibration):
            return Ending(reference=reference)
        replies = self._describe(
            chosen.round, chosen.weights, features=has_moved, validation=settings.calibration
        )
        if has_moved and self._undescribed(summaries := _summaries(replies)):
            logger.warning("Some class was not described; new sites get the warm start's frame.")
        elif has_moved:
            reference = pool(summaries, len(classes))
        calibration = pool_calibration(
            [reply.temperatures for reply in replies.values() if reply.temperatures],
            [reply.validation for reply in replies.values() if reply.validation],
            settings.healthy_class(classes),
            settings.sensitivity,
        )
        return Ending(
            reference=reference, calibration=calibration if settings.calibration else None
        )

    def _publish(self, chosen: Candidate) -> None:
        config, state, ending = self._config, self._state, self._ending
        assert state.briefing is not None and ending is not None
        weights, mix = self._start.as_received(chosen.weights), state.briefing.class_mix
        bundle = Bundle.of(config.recipe(), weights, mix, ending.reference, ending.calibration)
        unfinished = sorted(self._folder.config.sites.keys() - ending.finished.keys())
        summary = summarise_run(config, state, chosen, ending, self._tally)
        warn_of_empty_groups(config, ending)
        self._folder.finish(bundle, summary | {"unfinished_sites": unfinished})

    def _describe(
        self, after_round: int, weights: Tensors, *, features: bool = True, validation: bool = False
    ) -> dict[str, Described]:
        step = self._step(after_round, weights)
        requests = {
            site: Describe(**step(site), features=features, validation=validation)
            for site in self._config.labelled_sites
        }
        return self._link.ask(requests, self._wait(requests))[0]

    def _undescribed(self, summaries: Iterable[FeatureSummary]) -> list[str]:
        described = {label for summary in summaries for label in summary.classes}
        classes = self._folder.config.task.classes
        return [name for label, name in enumerate(classes) if label not in described]

    def _step(self, after_round: int, weights: Tensors) -> Callable[[str], dict[str, Any]]:
        """The fields of a Step, for each site. All sites' share one set of arrays."""
        exact, moves = self._start.for_sending(weights)
        return lambda site: {
            "run": self._state.run,
            "site": site,
            "after_round": after_round,
            "weights": exact,
            "moves": moves,
            "briefing": self._state.briefing,
            "accepted_round": self._state.accepted.get(site, 0),
        }

    def _save(self, state: ServerState) -> None:
        self._folder.save_tally(self._tally)
        self._folder.save(state)
        self._state = state

    def _end(self, ending: Ending) -> Ending:
        """A site is told that it may leave only once its scores are on disk."""
        self._folder.save_tally(self._tally)
        self._folder.save_ending(ending)
        self._ending = ending
        for site in ending.finished:
            self._roster.sites[site].finished = True
        return ending


def _summaries(replies: Mapping[str, Described]) -> list[FeatureSummary]:
    if withheld := [site for site, reply in replies.items() if not reply.summary]:
        logger.warning("No feature statistics from %s.", ", ".join(withheld))
    return [reply.summary for reply in replies.values() if reply.summary]


def _with_groups_of(latecomer: Joined, groups: GroupWeights) -> GroupWeights:
    """A new group starts at the mean weight, and the others keep their proportions."""
    films = Counter(groups.films)
    films.update({group: count.films for group, count in latecomer.groups.items()})
    growth = math.log(len(films) / len(groups.films))
    known = {group: log_weight - growth for group, log_weight in groups.log_weights.items()}
    return GroupWeights(
        films=dict(sorted(films.items())),
        log_weights={group: known.get(group, -math.log(len(films))) for group in sorted(films)},
        log_normaliser=groups.log_normaliser + growth,
    )

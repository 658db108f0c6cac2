"""A hospital, as the server meets it: a request in, a screened reply out."""

import logging
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from fedcxr.bundle import profile_path
from fedcxr.config.data import DataSource, LabelUse
from fedcxr.config.policy import Policy
from fedcxr.errors import DataError, FedcxrError
from fedcxr.machine import decoding_threads, reuse_freed_memory
from fedcxr.protocol import Describe, Failure, FailureKind, Finish, Join, Reply, Step, Train
from fedcxr.records import Record
from fedcxr_site.data.dataset import SiteData
from fedcxr_site.data.loading import load_site_data
from fedcxr_site.gate import Gate, PolicyError
from fedcxr_site.participant import Participant, StateError
from fedcxr_site.releases import Releases, training_cohorts
from fedcxr_site.workplace import Workplace

logger = logging.getLogger(__name__)

_LABEL_USES: tuple[LabelUse, ...] = ("none", "evaluate-only", "train")  # from least to most
_FAILURE_KINDS: dict[type[Exception], FailureKind] = {
    DataError: "data",
    PolicyError: "policy",
    StateError: "state",
}


class Site:
    """Keeps its data loaded between requests, and its state and audit log in `folder`.

    Its profile goes to the run folder `results`. Why a request failed is told to `report` alone.
    `labels` is the most that a run may do with them. A site that serves `many_runs` gives each a
    folder in `results`, for its state, model and profile, and remembers what they all released.
    Simulated sites in one process share a `workplace`.
    """

    def __init__(
        self,
        source: DataSource,
        policy: Policy,
        *,
        folder: Path,
        results: Path,
        threads: int,
        report: Callable[[str], None],
        labels: LabelUse = "train",
        many_runs: bool = False,
        workplace: Workplace | None = None,
    ) -> None:
        reuse_freed_memory()
        self._workplace = workplace
        self._source, self._policy, self._gate = source, policy, Gate(policy, folder)
        self._labels, self._many_runs = labels, many_runs
        self._folder, self._results = folder, results
        self._threads, self._report = threads, report
        # The largest simulated site goes on decoding on the cores that the others are done with.
        self._decoders = max(threads, decoding_threads()) if workplace else threads
        self._participant: Participant | None = None

    def answer(self, request: Record) -> Reply:
        """Never raises: Flower would send an exception's text, and any file name in it."""
        try:
            torch.set_num_threads(self._threads)
            if isinstance(request, Join):
                joined = self._join(request)
                return self._gate.release(joined, request.run, 0)
            if not isinstance(request, Step):
                raise TypeError(f"{type(request).__name__} is not a request")
            if self._participant is None or self._participant.run != request.run:
                return Failure(kind="not-joined")
            reply = self._step(self._participant, request)
            return self._gate.release(reply, request.run, request.after_round)
        except Exception as error:
            expected = isinstance(error, FedcxrError | OSError)
            self._report(str(error) if expected else traceback.format_exc())
            return Failure(
                kind=next(
                    (kind for of, kind in _FAILURE_KINDS.items() if isinstance(error, of)), "crash"
                )
            )

    def _join(self, request: Join) -> Reply:
        self._participant = None
        self._check_terms(request)
        recipe = request.recipe
        data = load_site_data(
            self._source,
            classes=recipe.task.classes,
            labels=request.labels,
            size=recipe.model.image_size,
            split=recipe.split,
            seed=recipe.seed,
            threads=self._decoders,
            masks=recipe.model.segmentation,
            volume=recipe.model.volume,
        )
        self._gate = self._gate_for(request, data)
        folder = self._results / request.run if self._many_runs else self._folder
        data = self._without_forbidden_columns(request, data)
        self._participant = Participant(request, data, self._gate.policy, folder, self._workplace)
        return self._participant.joined()

    def _check_terms(self, request: Join) -> None:
        if _LABEL_USES.index(request.labels) > _LABEL_USES.index(self._labels):
            raise PolicyError(
                f"The run asks for `labels: {request.labels}`, and this site allows "
                f"`labels: {self._labels}`. Ask the coordinator to change the run, or allow it."
            )
        training, minimum = request.recipe.training, self._policy.min_patients
        if self._many_runs and (films := training.local_steps * training.batch_size) < minimum:
            raise PolicyError(
                f"Each update would rest on {films} films, and `policy.min_patients` is {minimum}. "
                "Ask the coordinator to raise `training.batch_size` or `training.local_steps`."
            )

    def _without_forbidden_columns(self, request: Join, data: SiteData) -> SiteData:
        """The site still takes part; its films count as having no value in those columns."""
        columns = {k: v for k, v in data.columns.items() if self._policy.allows_groups_by(k)}
        for name in request.recipe.dro.groups if request.recipe.dro else ():
            if name in data.columns.keys() - columns.keys():
                logger.warning("Withholding groups by %s: not in `policy.group_columns`.", name)
        return replace(data, columns=columns)

    def _gate_for(self, request: Join, data: SiteData) -> Gate:
        policy = self._policy
        if not (self._many_runs and policy.feature_statistics):
            return Gate(policy, self._folder)
        releases = Releases(self._folder, request.recipe.model.encoder, training_cohorts(data))
        if (changed := releases.smallest_change()) and changed < policy.min_patients:
            logger.warning(
                "Withholding feature statistics from this run: only %d patients have changed since "
                "an earlier release, and the difference would describe them.",
                changed,
            )
            policy = policy.model_copy(update={"feature_statistics": False})
        return Gate(policy, self._folder, releases)

    def _step(self, participant: Participant, request: Record) -> Reply:
        if isinstance(request, Describe):
            return participant.describe(request)
        if isinstance(request, Train):
            return participant.train(request)
        assert isinstance(request, Finish)
        reply, bundle, profile = participant.finish(request)
        results = self._results / request.run if self._many_runs else self._results
        profile.save(profile_path(results, request.site))
        if self._many_runs:
            bundle.save(results)
        return reply

"""A hospital, as the server meets it: a request in, a screened reply out."""

import traceback
from collections.abc import Callable
from pathlib import Path

import torch

from fedcxr.bundle import profile_path
from fedcxr.config.data import DataSource
from fedcxr.config.policy import Policy
from fedcxr.errors import DataError, FedcxrError
from fedcxr.protocol import Describe, Failure, FailureKind, Finish, Join, Reply, Step, Train
from fedcxr.records import Record
from fedcxr_site.data.loading import load_site_data
from fedcxr_site.gate import Gate, PolicyError
from fedcxr_site.participant import Participant, StateError

_FAILURE_KINDS: dict[type[Exception], FailureKind] = {
    DataError: "data",
    PolicyError: "policy",
    StateError: "state",
}


class Site:
    """Keeps its data loaded between requests, and its state and audit log in `folder`.

    Its profile goes to the run folder `results`. Why a request failed is told to `report` alone.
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
    ) -> None:
        self._source, self._gate = source, Gate(policy, folder)
        self._folder, self._results = folder, results
        self._threads, self._report = threads, report
        self._participant: Participant | None = None

    def answer(self, request: Record) -> Reply:
        """Never raises: Flower would send an exception's text, and any file name in it."""
        try:
            torch.set_num_threads(self._threads)
            if isinstance(request, Join):
                return self._gate.release(self._join(request), request.run, 0)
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
        recipe = request.recipe
        data = load_site_data(
            self._source,
            classes=recipe.task.classes,
            labels=request.labels,
            size=recipe.model.image_size,
            split=recipe.split,
            seed=recipe.seed,
            threads=self._threads,
            masks=recipe.model.segmentation,
        )
        self._participant = Participant(request, data, self._gate.policy, self._folder)
        return self._participant.joined()

    def _step(self, participant: Participant, request: Record) -> Reply:
        if isinstance(request, Describe):
            return participant.describe(request)
        if isinstance(request, Train):
            return participant.train(request)
        assert isinstance(request, Finish)
        reply, _, profile = participant.finish(request)
        profile.save(profile_path(self._results, request.site))
        return reply

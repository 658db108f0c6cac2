"""What the sites that take turns in one process share, so that each adds little to its memory."""

from pathlib import Path

from fedcxr.protocol import Join
from fedcxr_site.runner import Runner
from fedcxr_site.state import SiteState

_STATES_KEPT = 4  # Each holds several copies of the model.


class Workplace:
    def __init__(self) -> None:
        self._shared: tuple[Join, Runner] | None = None
        self._states: dict[Path, SiteState] = {}

    def admit(self, join: Join) -> tuple[Join, Runner]:
        """`join` with the one copy of its run's first weights, and the one network.

        Another site may have used the network since the last request, so load it before use.
        """
        if self._shared is None or self._shared[0].run != join.run:
            self._shared = join, Runner(join.recipe.model, len(join.recipe.task.classes))
        first, runner = self._shared
        return join.replace(weights=first.weights), runner

    def state(self, path: Path) -> SiteState | None:
        """The state that was last saved at `path`, if it is among the latest few."""
        return self._states.get(path)

    def keep(self, path: Path, state: SiteState) -> SiteState:
        self._states.pop(path, None)
        self._states[path] = state
        if len(self._states) > _STATES_KEPT:
            del self._states[next(iter(self._states))]
        return state

"""A run's progress, on standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from fedcxr_server.federation import Observer
from fedcxr_server.state import ServerState


@contextmanager
def progress_bar(rounds: int, *, shown: bool) -> Iterator[Observer]:
    """Where there is no terminal to redraw, as in a log, each step gets a line."""
    console = Console(stderr=True, quiet=not shown)
    columns = TextColumn("{task.description:<16}"), BarColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, refresh_per_second=4, disable=not shown) as bar:
        task = bar.add_task("starting Ray", total=rounds + 3)

        def observe(phase: str, state: ServerState) -> None:
            done = {"joining": 0, "finishing": rounds + 2, "done": rounds + 3}
            completed = done.get(phase, state.round + 2)
            if phase == "training":
                last = state.round == rounds
                phase = "validating" if last else f"round {state.round + 1} of {rounds}"
            bar.update(task, description=phase, completed=completed)
            if not console.is_interactive and phase != "done":
                console.print(phase)

        yield observe

"""A run's or a study's progress, on standard error."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)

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


@contextmanager
def stage_bars(*, shown: bool) -> Iterator[Callable[[str, int, int], None]]:
    """A bar for each stage of a study. In a log, each tenth of a stage gets a line."""
    console = Console(stderr=True, quiet=not shown)
    columns = TextColumn("{task.description:<16}"), BarColumn(), MofNCompleteColumn()
    clock = TimeRemainingColumn(elapsed_when_finished=True)
    drawn = shown and console.is_interactive
    with Progress(
        *columns, clock, console=console, refresh_per_second=4, disable=not drawn
    ) as bars:
        tasks: dict[str, TaskID] = {}

        def observe(stage: str, done: int, total: int) -> None:
            is_news = stage not in tasks or done * 10 // total > (done - 1) * 10 // total
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total, completed=done)
            bars.update(tasks[stage], completed=done)
            if is_news and not drawn:
                console.print(f"{stage}: {done} of {total}")

        yield observe

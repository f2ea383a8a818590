"""Progress bars on standard error. Only events draw them, so no thread disturbs a timing."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from amr.engine.events import Event, Progress
from amr.model.settings.units import format_size

if TYPE_CHECKING:
    from rich import progress

_REDRAW_S = 0.1


@contextmanager
def run_bar(stages: int) -> Iterator[Callable[[Event], None]]:
    """Yield the function that shows a run's events, as a bar each for map, shuffle and reduce."""
    with _bars() as bars:
        rows = [bars.add_task(name, total=None, note="") for name in ("map", "shuffle", "reduce")]
        due_s = 0.0

        def show(event: Event) -> None:
            nonlocal due_s
            if not isinstance(event, Progress) or time.monotonic() < due_s:
                return
            job = f", job {event.stage + 1} of {stages}" if stages > 1 else ""
            read = (event.input_bytes, event.input_bytes_total)
            if not event.input_bytes_total:
                read = (event.splits_done, event.splits_total)
            states = (
                (*read, format_size(event.input_bytes) + job),
                (event.wire_bytes, event.offered_bytes or 1, format_size(event.wire_bytes)),
                (event.reducers_done, event.reducers_total, f"{event.reducers_done} done"),
            )
            for row, (done, total, note) in zip(rows, states, strict=True):
                bars.update(row, completed=done, total=total, note=note, visible=total != 0)
            bars.refresh()
            due_s = time.monotonic() + _REDRAW_S

        yield show


@contextmanager
def runs_bar() -> Iterator[Callable[[int, int], None] | None]:
    """Yield the function that shows how many runs are done, or None if there is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    with _bars() as bars:
        row = bars.add_task("runs", total=None, note="")
        yield lambda done, total: bars.update(
            row, completed=done, total=total, note=f"{done} of {total}", refresh=True
        )


def _bars() -> "progress.Progress":
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )

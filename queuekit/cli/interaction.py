"""Asks before a removal, and shows the progress of a long one."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import typer

from queuekit.admin.changing import Progress
from queuekit.cli import output
from queuekit.contracts import BATCH_JOBS
from queuekit.errors import QueueError
from queuekit.text import plural, printable

_SECONDS_BETWEEN_LINES = 2


def confirm(action: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise QueueError(f"This would {action}, and there is no terminal to ask in. Add --force.")
    if not typer.confirm(printable(f"This will {action}. Go on?"), err=True):
        output.note("Nothing was changed.")
        raise typer.Exit(1)


@contextmanager
def progress(doing: str) -> Iterator[Progress]:
    """Yield a function that shows progress, as a bar on a terminal and as lines elsewhere.

    Nothing is shown for work that takes a single batch.
    """
    reached, next_line = 0, 0.0

    @cache
    def bar() -> Progress:
        from rich.console import Console
        from rich.progress import Progress as Bar

        shown = stack.enter_context(Bar(console=Console(stderr=True), transient=True))
        task = shown.add_task(doing)
        return lambda done, total: shown.update(task, completed=done, total=total)

    def report(done: int, total: int) -> None:
        nonlocal reached, next_line
        reached = done
        if done >= total or total <= BATCH_JOBS:
            return
        if sys.stderr.isatty():
            bar()(done, total)
        elif time.monotonic() >= next_line:
            next_line = time.monotonic() + _SECONDS_BETWEEN_LINES
            output.note(f"{doing}: {done:,} of {total:,}")

    try:
        with ExitStack() as stack:
            yield report
    except (KeyboardInterrupt, QueueError):
        if reached:
            output.note(f"Stopped after {plural(reached, 'job')}. Run it again for the rest.")
        raise

"""`queuekit jobs` and `failed`."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Annotated

import typer

from queuekit.admin import searching
from queuekit.admin.query import Query, state_named
from queuekit.admin.searching import SearchPage
from queuekit.cli import output, showing, typed
from queuekit.cli.connecting import open_store
from queuekit.cli.options import (
    ConnectionOption,
    CursorOption,
    JsonOption,
    LimitOption,
    OffsetOption,
    QueueOption,
)
from queuekit.contracts import Backend
from queuekit.dispatch.info import JobInfo
from queuekit.text import plural

_ROWS = 50
_TEXT = typer.Argument(
    metavar="[TEXT]...", help="Words to find in the name, errors or arguments.", show_default=False
)
_STATE = typer.Option("--state", "-s", metavar="STATE", help="Such as ready, failed or succeeded.")
_NAME = typer.Option("--name", metavar="NAME", help="Such as shop.jobs.charge, or just charge.")
_ARGUMENT = typer.Option("--arg", metavar="NAME=VALUE", help="An exact argument. Can be repeated.")
_SINCE = typer.Option(metavar="WHEN", help="Such as 30m, 2d or 2030-01-31.")


def jobs(
    text: Annotated[list[str] | None, _TEXT] = None,
    queue: QueueOption = None,
    state: Annotated[str | None, _STATE] = None,
    name: Annotated[str, _NAME] = "",
    arguments: Annotated[list[str] | None, _ARGUMENT] = None,
    since: Annotated[str | None, _SINCE] = None,
    limit: LimitOption = None,
    offset: OffsetOption = 0,
    cursor: CursorOption = "",
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """Search stored and finished jobs."""
    store = open_store(connection)
    query = Query(
        state=None if state is None else state_named(state, "--state"),
        queue=typed.queue_filter(store, queue, or_finished=True),
        name=typed.unquoted(name),
        arguments=tuple(map(typed.argument, arguments or ())),
        text=" ".join(map(_as_quoted, text or ())),
        since=0 if since is None else typed.since(since),
    )
    titles = ("ID", "Job", "Queue", "State", "When", "Attempts", "Arguments")
    _Listing(store, query, limit, offset, cursor).print(titles, _job_row, json)


def failed(
    queue: QueueOption = None,
    limit: LimitOption = None,
    offset: OffsetOption = 0,
    cursor: CursorOption = "",
    connection: ConnectionOption = None,
    json: JsonOption = False,
) -> None:
    """List failed jobs, the newest first."""
    store = open_store(connection)
    query = Query("failed", typed.queue_filter(store, queue))
    titles = ("ID", "Job", "Queue", "Failed", "Attempts", "Error")
    if _Listing(store, query, limit, offset, cursor).print(titles, _failure_row, json):
        output.note("`queuekit show ID` has the traceback. `queuekit retry ID` runs a job again.")


def _as_quoted(words: str) -> str:
    """Put back the quotes around a phrase, which the shell has removed."""
    return f'"{words}"' if " " in words.strip() and '"' not in words else words


class _Listing:
    def __init__(
        self, store: Backend, query: Query, limit: int | None, offset: int, cursor: str
    ) -> None:
        self._store, self._query = store, query
        self._limit, self._offset, self._cursor = limit, offset, cursor
        self._last = SearchPage([], None, None, [])
        self._warnings: dict[str, None] = {}
        self._skipped = 0

    def print(self, titles: Sequence[str], row: Callable[[JobInfo], list[str]], json: bool) -> bool:
        """Print the jobs, and return whether that made a table."""
        limit = (0 if json else _ROWS) if self._limit is None else self._limit
        found = self._jobs(limit or math.inf)
        rows = []
        if json:
            output.as_json_list(map(showing.as_data, found))
        # The cells are cut at once, so that large payloads are not all held in memory.
        elif rows := [[cell[:300] for cell in row(job)] for job in found]:
            output.table(titles, rows, right=["Attempts"])
        else:
            output.say(self._why_none())
        for warning in self._warnings:
            output.note(warning)
        if self._last.cursor:
            output.note(f"For more: --cursor {self._last.cursor}, or --limit 0 for all.")
        if searching.covers_history(self._query):
            output.note(output.reach(self._last.reaches_back_to))
        return bool(rows)

    def _jobs(self, most: float) -> Iterator[JobInfo]:
        # A page is sorted within itself, so one must end exactly where the offset does.
        self._skipped = sum(1 for _ in self._read(self._cursor, self._offset))
        if (cursor := self._last.cursor if self._offset else self._cursor) is not None:
            yield from self._read(cursor, most)

    def _read(self, cursor: str, most: float) -> Iterator[JobInfo]:
        for found in searching.pages(self._store, self._query, cursor, most):
            self._last = found
            self._warnings |= dict.fromkeys(found.warnings)
            yield from found.jobs

    def _why_none(self) -> str:
        query = self._query
        if self._skipped:
            return f"--offset {self._offset} is past the end of the {plural(self._skipped, 'job')}."
        words = ["No", "more" * bool(self._cursor), query.state, "jobs"]
        words += [query.queue and f"in {query.queue}", "match" * query.narrows]
        return " ".join(filter(None, words)) + "."


def _job_row(job: JobInfo) -> list[str]:
    state = "cancelling" if job.cancelling else job.state
    when = "now" if job.state == "running" else showing.when(job)
    return [
        job.id,
        job.name,
        job.queue,
        state,
        when,
        str(job.attempt_count),
        showing.arguments(job),
    ]


def _failure_row(job: JobInfo) -> list[str]:
    return [job.id, job.name, job.queue, showing.when(job), str(job.attempt_count), job.error]

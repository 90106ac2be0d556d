"""Writes a job's row, or stops its handler if another run has committed one."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from queuekit.contracts import Outcome, Reserved, Wait, retry, uniqueness
from queuekit.errors import Misuse, QueueError
from queuekit.jobs.running import Run
from queuekit.settings.connections import configuration
from queuekit.transactions import joining
from queuekit.transactions.completing import pruning, table
from queuekit.transactions.completing.sessions import OfDjango, OfPsycopg, OfSQLAlchemy, Session
from queuekit.transactions.psycopg import write_on_thread

_NAME = "complete_in()"


def complete(run: Run, given: Any) -> None:
    if _is_async(given):
        raise Misuse(f"{_NAME} was given an async connection. Use `await acomplete_in()`.")
    _complete(run, lambda: _session(given))


async def acomplete(run: Run, given: Any) -> None:
    if not _is_async(given):
        if _is_django(given):
            from asgiref.sync import sync_to_async

            return await sync_to_async(complete)(run, given)
        return complete(run, given)
    if joining.is_psycopg(given):
        session = partial(OfPsycopg, given, asyncio.get_running_loop())
        return await write_on_thread(partial(_complete, run, session))
    from sqlalchemy.util import greenlet_spawn

    from queuekit.transactions.sqlalchemy_core import unwrapped

    return await greenlet_spawn(_complete, run, partial(OfSQLAlchemy, unwrapped(given)))


def _complete(run: Run, open_session: Callable[[], Session]) -> None:
    if run.has_completed:
        raise Misuse(f"{_NAME} was called a second time. Do all the work in one transaction.")
    run.check_may_begin(_NAME)
    if run.journal and run.journal.is_busy:
        raise Misuse(f"{_NAME} must be a job's last effect, and a step or a wait is beside it.")
    session = open_session()
    if session.family not in table.FAMILIES:
        raise Misuse(f"{_NAME} needs PostgreSQL, MySQL, MariaDB or SQLite, not {session.family}.")
    if session.autocommits():
        raise Misuse(
            f"{_NAME} was given a connection that commits each statement by itself. Call it inside "
            "the transaction: within `with session.begin():`, `atomic()` or `transaction()`."
        )
    run.has_completed = True
    job, now = run.job, run.host.now()
    connection = configuration().connection(run.host.connection)
    pruning.prune_if_due(session, connection, now)
    stamp, place = uniqueness.dispatched_at(job.key), (connection.settings.prefix, connection.name)
    row = table.Row(job.id, stamp, *place, round(now))
    try:
        is_first = table.insert(session, row)
    except table.Locked as locked:
        session.abort()
        run.unwind(partial(_create_and_start_again, job, locked.path))
    if not is_first:
        session.abort()  # A handler that catches the unwinding must not be able to commit.
        run.unwind(lambda: None)


def _create_and_start_again(job: Reserved, path: str) -> Outcome:
    """The handler has unwound, so its transaction no longer has SQLite's lock."""
    with suppress(table.Locked, QueueError):  # The next run tries again, and reports any error.
        table.create_in_file(path, seconds=10)
    return retry.after_wait(job, Wait(weight=0))


def _session(given: Any) -> Session:
    if joining.is_psycopg(given):
        return OfPsycopg(given, None)
    if _is_django(given):
        return OfDjango(given)
    if any(kind.__module__.startswith("sqlalchemy.") for kind in type(given).__mro__):
        return OfSQLAlchemy(given)
    raise Misuse(
        f"{_NAME} takes a SQLAlchemy Session or Connection, a Django connection or its alias, or a "
        f"psycopg connection, and was given {type(given).__name__}."
    )


def _is_django(given: Any) -> bool:
    is_its_own = any(kind.__module__.startswith("django.") for kind in type(given).__mro__)
    return is_its_own or (isinstance(given, str) and "django.db" in sys.modules)


def _is_async(given: Any) -> bool:
    modules = "sqlalchemy.ext.asyncio.", "psycopg"
    kinds = (kind for kind in type(given).__mro__ if kind.__module__.startswith(modules))
    return any(kind.__name__.lower().startswith("async") for kind in kinds)

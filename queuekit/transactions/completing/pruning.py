"""Deletes the rows that are old, and whose jobs are no longer stored.

No worker knows the application's database, so `complete_in` does this now and then.
"""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any

from queuekit.contracts import BATCH_JOBS
from queuekit.contracts.sharing import COMPLETIONS
from queuekit.errors import QueueError
from queuekit.settings.connections import Connection, configuration
from queuekit.transactions.completing import table
from queuekit.transactions.completing.sessions import Execute, Session
from queuekit.transactions.completing.table import literal

log = logging.getLogger("queuekit")

KEPT_FOR, _EVERY = 30 * 86400, 3600
_due: dict[object, float] = {}
"""By database and prefix, when this process is to prune again."""


def prune_if_due(session: Session, connection: Connection, now: float) -> None:
    """Delete a page of old rows about once an hour. If there may be more, the next job goes on."""
    key = session.database, connection.settings.prefix
    if now < _due.get(key, 0):
        return
    _due[key] = now + _EVERY
    prune = partial(_prune, session, connection, round(now))
    try:
        if session.family == "sqlite":  # It has one writer, which the caller may be.
            has_more = prune(session.execute, COMPLETIONS)
        else:
            name = table.name_on_postgresql(session) if session.family != "mysql" else COMPLETIONS
            with session.apart() as execute:
                has_more = bool(name) and prune(execute, name)
    except Exception as error:
        if not table.is_missing(error):
            log.warning("Old rows of %s cannot be pruned, so they stay: %s", COMPLETIONS, error)
    else:
        _due[key] = now if has_more else now + _EVERY


def _prune(session: Session, connection: Connection, now: int, execute: Execute, name: str) -> bool:
    is_old = f"prefix = {literal(connection.settings.prefix)} AND completed_at < {now - KEPT_FOR}"
    query = f"SELECT job_id, connection_name FROM {name} WHERE {is_old} LIMIT {BATCH_JOBS}"
    if not (rows := execute(query).rows):
        return False
    stored = session.wait(partial(_still_stored, connection, rows))
    if session.family == "mysql":  # A lock on a gap could wait for the caller's own transaction.
        execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
    # The rows that stay get a new time, so that they do not fill every later page.
    changes = f"UPDATE {name} SET completed_at = {now}", f"DELETE FROM {name}"
    for change, ids in zip(changes, (stored, {id for id, _ in rows} - stored), strict=True):
        if ids:
            execute(
                f"{change} WHERE job_id IN ({', '.join(map(literal, sorted(ids)))}) AND {is_old}"
            )
    return len(rows) == BATCH_JOBS


def _still_stored(own: Connection, rows: Sequence[Any]) -> set[str]:
    """A job is looked for where it ran, and in this worker's store, to which it may have moved."""
    stored: set[str] = set()
    for name in {own.name, *(name for _, name in rows)}:
        ids = [id for id, ran_on in rows if name in (ran_on, own.name)]
        try:
            if (connection := configuration().connection(name)).kind != "sync":
                stored.update(job.id for job in connection.backend.find(ids, small=True))
        except QueueError:  # Nobody can tell, so they stay.
            stored.update(ids)
    return stored

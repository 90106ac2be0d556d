"""Replaces the application's database connections that have died or grown too old."""

import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import Any

from queuekit.errors import SoftTimeout
from queuekit.jobs.running import Run, Scope

_MOST_DEAD = 100
"""The most dead connections to discard from a pool in one check."""


def keep_connections_alive() -> list[Scope]:
    """Start checking SQLAlchemy's connections, and return the scopes that check Django's."""
    if sqlalchemy := sys.modules.get("sqlalchemy"):
        sqlalchemy.event.listen(sqlalchemy.engine.Engine, "engine_connect", _check_sqlalchemy)
    if "django.db" not in sys.modules or not import_module("django.conf").settings.configured:
        return []
    on_its_thread = import_module("asgiref.sync").sync_to_async(_check_django)
    # Async jobs share their connections, so those expire only while no other job is running.
    under_way = 0

    @asynccontextmanager
    async def as_for_a_request(run: Run) -> AsyncIterator[None]:
        nonlocal under_way
        if not run.is_async:
            _check_django(expire=True, ping=True)
            yield
            _check_django(expire=True, ping=False)
            return
        under_way += 1
        try:
            await on_its_thread(expire=under_way == 1, ping=True)
            yield
        finally:
            under_way -= 1
        if not under_way:
            await on_its_thread(expire=True, ping=False)

    return [as_for_a_request]


def _check_django(*, expire: bool, ping: bool) -> None:
    """Close Django's connections that should not be used again.

    `expire` applies `CONN_MAX_AGE`, as Django does around a request. `ping` tests each connection.
    """
    db = sys.modules["django.db"]
    for each in db.connections.all(initialized_only=True):
        if each.connection is None or each.in_atomic_block:
            continue
        with suppress(db.Error):  # Closing a dead connection may fail, which must not fail the job.
            if expire:
                each.close_if_unusable_or_obsolete()
            if ping and each.connection is not None and not each.is_usable():
                each.close()


def _check_sqlalchemy(connection: Any, *_: object) -> None:
    """Ping a connection as it is checked out, and replace it until one answers."""
    dialect, pool = connection.dialect, connection.engine.pool
    if dialect.name == "sqlite" or getattr(pool, "_pre_ping", False):
        return
    handled = sys.exception()  # A handler may connect while it cleans up after a soft timeout.
    for _attempt in range(_MOST_DEAD):
        # After `invalidate`, this takes the pool's next connection.
        raw = connection.connection.dbapi_connection
        try:
            dialect.do_ping(raw)
            return
        except Exception as error:
            connection.invalidate()
            # If a soft timeout interrupted the ping, the driver raises an error of its own. The job
            # must get the `SoftTimeout` instead.
            cause: BaseException | None = error
            while cause is not None and cause is not handled:
                if isinstance(cause, SoftTimeout):
                    raise cause from None
                cause = cause.__context__

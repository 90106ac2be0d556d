"""Replaces the application's database connections that have died or grown too old."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from queuekit.contracts import Reserved
from queuekit.jobs.handler import Handler

Caller = Callable[[Handler, Reserved], Any]

_MOST_DEAD = 100


def with_live_connections(call: Caller) -> Caller:
    """An application that has imported neither ORM pays nothing."""
    if sqlalchemy := sys.modules.get("sqlalchemy"):
        sqlalchemy.event.listen(sqlalchemy.engine.Engine, "engine_connect", _check_sqlalchemy)
    if "django.db" not in sys.modules or not import_module("django.conf").settings.configured:
        return call
    on_its_thread = import_module("asgiref.sync").sync_to_async(_check_django)
    under_way = 0  # async jobs share their connections, so none may expire under another

    async def call_async(handler: Handler, job: Reserved) -> Any:
        nonlocal under_way
        under_way += 1
        try:
            await on_its_thread(expire=under_way == 1, ping=True)
            return await call(handler, job)
        finally:
            under_way -= 1
            if not under_way:
                await on_its_thread(expire=True, ping=False)

    def checked(handler: Handler, job: Reserved) -> Any:
        if handler.is_async:
            return call_async(handler, job)
        _check_django(expire=True, ping=True)
        try:
            return call(handler, job)
        finally:
            _check_django(expire=True, ping=False)

    return checked


def _check_django(*, expire: bool, ping: bool) -> None:
    """To expire is what Django does around a request, by `CONN_MAX_AGE`."""
    db = sys.modules["django.db"]
    for each in db.connections.all(initialized_only=True):
        if each.connection is None or each.in_atomic_block:
            continue
        with suppress(db.Error):  # closing a dead one may fail, and the job is not to blame
            if expire:
                each.close_if_unusable_or_obsolete()
            if ping and each.connection is not None and not each.is_usable():
                each.close()


def _check_sqlalchemy(connection: Any, *_: object) -> None:
    dialect, pool = connection.dialect, connection.engine.pool
    if dialect.name == "sqlite" or getattr(pool, "_pre_ping", False):
        return
    for _attempt in range(_MOST_DEAD):
        raw = connection.connection.dbapi_connection  # after `invalidate`, the pool's next
        try:
            dialect.do_ping(raw)
            return
        except Exception:
            connection.invalidate()

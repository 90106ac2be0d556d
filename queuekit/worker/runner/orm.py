"""Replaces the application's database connections that have died since the last job."""

import sys
from collections.abc import Callable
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
    check_on_its_thread = import_module("asgiref.sync").sync_to_async(_check_django)

    async def call_async(handler: Handler, job: Reserved) -> Any:
        await check_on_its_thread()
        return await call(handler, job)

    def checked(handler: Handler, job: Reserved) -> Any:
        if handler.is_async:
            return call_async(handler, job)
        _check_django()
        return call(handler, job)

    return checked


def _check_django() -> None:
    for each in sys.modules["django.db"].connections.all(initialized_only=True):
        if each.connection is not None and not each.in_atomic_block and not each.is_usable():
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

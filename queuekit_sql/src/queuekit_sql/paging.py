"""Reads long lists a page at a time, each bounded by both its rows and its bytes."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import msgspec
from sqlalchemy import Select, case

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS
from queuekit.errors import QueueError
from queuekit_sql.dialects import Dialect
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Rows, inline

T = TypeVar("T")

MOST_TOUCHED = 16 * BATCH_BYTES
"""The bytes that one statement may search or delete on the server, without sending them."""


def fitting(sizes: Iterable[int], room: int = BATCH_BYTES) -> int:
    """How many of the first items to take: up to the one that fills the room."""
    count = 0
    for size in sizes:
        if room <= 0:
            break
        count, room = count + 1, room - size
    return count


def make_cursor(position: Sequence[Any]) -> str:
    return json.dumps(position, separators=(",", ":"))


def read_cursor(cursor: str, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(cursor, type=shape)
    except msgspec.DecodeError:
        raise not_a_cursor(cursor) from None


def not_a_cursor(cursor: str) -> QueueError:
    return QueueError(f"{cursor!r} is not a cursor of this scan. Start again without one.")


class Pages:
    """Reads the first rows of an ordered query, and adds a size and a value to each."""

    def __init__(self, dialect: Dialect, query: Select[Any], size: Any, value: Any) -> None:
        query = query.limit(dialect.limit)
        small = case((size <= inline(BATCH_BYTES // BATCH_JOBS), value))
        self._with_small_values = dialect.compile(query.add_columns(size, small))
        self._with_all_values = dialect.compile(query.add_columns(size, value))

    def read(self, session: Session, params: Params) -> tuple[Rows, bool]:
        """The rows, which all come from one statement, and whether there may be more."""
        limit = BATCH_JOBS
        rows = session.rows(self._with_small_values, {**params, "limit": limit})
        if any(row[-1] is None for row in rows):
            if (count := fitting(row[-2] for row in rows)) < len(rows):
                limit = count
            rows = session.rows(self._with_all_values, {**params, "limit": limit})
        return rows, len(rows) == limit

"""The table of history, with one row for each block."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from sqlalchemy import bindparam, func, literal_column, select

from queuekit.contracts import BATCH_JOBS, Block, BlockEntry, HistorySize
from queuekit.errors import WriteRefused
from queuekit_sql.dialects import Dialect
from queuekit_sql.paging import MOST_TOUCHED, fitting
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Statement, new

_AFTER_EVERY_KEY = "g"


def insertion(dialect: Dialect) -> Any:
    """The statement that stores a block, given its `values`."""
    table = dialect.tables.history
    return dialect.insert(table).values(
        {each.key: new(f"block_{each.key}", each.type) for each in table.c}
    )


def values(queue: str, block: Block) -> Params:
    names = ("queue", "key", "first_id", "last_id", "size", "summary", "data")
    return {f"block_{name}_": queue if name == "queue" else getattr(block, name) for name in names}


class History:
    def __init__(self, dialect: Dialect) -> None:
        table, compile = dialect.tables.history, dialect.compile
        block = table.c
        self._dialect = dialect
        self._insert = compile(insertion(dialect), prepared=True)

        def by_key(statement: Any) -> Statement:
            return compile(dialect.by_id(statement, table))

        named, in_queue = dialect.among(block.key, "keys"), block.queue == new("queue")
        entries = select(
            block.queue, block.key, block.first_id, block.last_id, block.summary, block.size
        ).order_by(block.key.desc())
        newest = entries.where(block.key < bindparam("before")).limit(dialect.limit)
        self._newest = by_key(newest)
        self._newest_in_queue = compile(dialect.by_index(newest.where(in_queue), table, "queue"))
        self._entries = by_key(entries.where(named))
        # As an expression, the key keeps the planner from walking through the primary key.
        key = block.key.concat(literal_column("''"))
        around = select(block.key).where(key < bindparam("before")).order_by(key.desc())
        around = around.where(block.last_id >= new("id"), block.first_id <= new("id"))
        around = dialect.by_index(around.limit(dialect.limit), table, "ids")
        self._around, self._around_in_queue = compile(around), compile(around.where(in_queue))
        self._read = by_key(select(block.key, block.data).where(named))
        lock = select(block.key, block.queue).where(named).order_by(block.key).with_for_update()
        self._lock = by_key(lock)
        self._delete = by_key(table.delete().where(named))
        total = dialect.by_index(select(func.sum(block.size)), table, "ids")
        total = total.correlate(None).scalar_subquery()
        oldest = select(block.key, block.size).order_by(block.key).limit(dialect.limit)
        self._oldest, self._oldest_and_total = by_key(oldest), by_key(oldest.add_columns(total))

    def add(self, session: Session, queue: str, block: Block) -> None:
        """Store a settlement's block, or leave it out if no statement can carry it."""
        with suppress(WriteRefused):
            self._store(session, queue, block)

    def newest(
        self, session: Session, limit: int, before: str, id: str, queue: str | None
    ) -> list[BlockEntry]:
        params = {"limit": limit, "before": before or _AFTER_EVERY_KEY, "id_": id, "queue_": queue}
        if not id:
            rows = session.rows(self._newest if queue is None else self._newest_in_queue, params)
            return [_entry(*row) for row in rows]
        while True:
            keys = session.rows(self._around if queue is None else self._around_in_queue, params)
            rows = session.rows(self._entries, self._keys([key for (key,) in keys])) if keys else []
            # If a block has been deleted in between, a short answer would look like the end.
            if len(rows) == len(keys):
                return [_entry(*row) for row in rows]

    def read(self, session: Session, blocks: Sequence[BlockEntry]) -> dict[str, bytes]:
        rows = session.rows(self._read, self._keys([b.key for b in blocks])) if blocks else []
        return {key: bytes(data) for key, data in rows}

    def replace(
        self, session: Session, queue: str, keys: Sequence[str], block: Block | None
    ) -> bool:
        session.begin()
        if keys:
            if session.mapping(self._lock, self._keys(keys)) != dict.fromkeys(keys, queue):
                return False
            session.count(self._delete, self._keys(keys))
        if block:
            self._store(session, queue, block)
        return True

    def trim(self, session: Session, before: str, most_bytes: int) -> HistorySize | None:
        """Delete some blocks and return None or, if none has to go, return what is left."""
        oldest = session.rows(self._oldest, {"limit": BATCH_JOBS})
        doomed = list(takewhile(lambda row: row[0] < before, oldest))
        if not doomed:
            # One statement reads both, so that callers who trim at once do not delete too much.
            oldest = session.rows(self._oldest_and_total, {"limit": BATCH_JOBS})
            if (left := _size(oldest)).bytes <= most_bytes:
                return left
            doomed = list(oldest[: fitting((row[1] for row in oldest), left.bytes - most_bytes)])
        count = fitting((row[1] for row in doomed), MOST_TOUCHED)
        session.count(self._delete, self._keys([row[0] for row in doomed[:count]]))
        return None

    def size(self, session: Session) -> HistorySize:
        return _size(session.rows(self._oldest_and_total, {"limit": 1}))

    def _store(self, session: Session, queue: str, block: Block) -> None:
        self._dialect.require_room(session, [block.size])
        session.count(self._insert, values(queue, block))

    def _keys(self, keys: Sequence[str]) -> Params:
        return {"keys": self._dialect.words(keys)}


def _entry(queue: str, key: str, first: str, last: str, summary: bytes, size: int) -> BlockEntry:
    return BlockEntry(queue, key, first, last, bytes(summary), size)


def _size(oldest: Sequence[Sequence[Any]]) -> HistorySize:
    return HistorySize(int(oldest[0][2]), oldest[0][0]) if oldest else HistorySize()

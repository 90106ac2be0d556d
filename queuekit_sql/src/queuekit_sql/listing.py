"""Browses and searches the jobs of one queue in one of the states that users see.

Each such state is a few ranges of the secondary index. A call first reads entries of that index
alone, and then the rows of the jobs that it has chosen.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import Select, bindparam, func, literal_column, select, true, union_all

from queuekit.contracts import BATCH_BYTES, BATCH_JOBS, Filter, Page, State, StoredJob
from queuekit_sql import states
from queuekit_sql.by_order import in_range
from queuekit_sql.dialects import Dialect
from queuekit_sql.inspecting import Inspecting
from queuekit_sql.paging import MOST_TOUCHED, fitting, make_cursor, not_a_cursor, read_cursor
from queuekit_sql.session import Session
from queuekit_sql.statement import Statement, inline, position

_Entry = tuple[int, Sequence[Any], bool]
"""The number of a range, a position in it that ends with a job's id, and whether it is wanted."""


class _Range:
    """The entries that meet any of `conditions`, sorted by `order`, whose last column is the id."""

    def __init__(self, dialect: Dialect, order: list[Any], *conditions: Any) -> None:
        self._dialect, self._order, self._conditions = dialect, order, conditions
        self.types = [column.type.python_type for column in order]
        count = select(func.count()).select_from(dialect.tables.jobs).where(conditions[0])
        self.count = dialect.compile(dialect.by_order(count))
        """Only a range with one condition can be counted, so any other must be its state's last."""
        self.page = dialect.compile(self._query(descending=False).offset(bindparam("offset")))
        self.start = dialect.compile(self._query(descending=True))
        before = dialect.beyond(order, descending=True)
        self.rest = dialect.compile(self._query(before, descending=True))

    def _query(self, *more: Any, descending: bool) -> Select[Any]:
        def ordered(query: Select[Any], columns: Any, limit: str) -> Select[Any]:
            order = [column.desc() if descending else column for column in columns]
            return query.order_by(*order).limit(self._dialect.limit_of(limit))

        columns = [column.label(f"c{n}") for n, column in enumerate(self._order)]
        queries = [
            self._dialect.by_order(select(*columns).where(c, *more)) for c in self._conditions
        ]
        if len(queries) == 1:
            return ordered(queries[0], self._order, "limit")
        firsts = (select(ordered(query, self._order, "end").subquery()) for query in queries)
        merged = union_all(*firsts).subquery()
        return ordered(select(merged), merged.c, "limit")


class Listing:
    def __init__(self, dialect: Dialect, inspecting: Inspecting) -> None:
        jobs = dialect.tables.jobs
        job = jobs.c
        self._dialect = dialect
        self._inspecting = inspecting
        due = job.at <= dialect.now

        def stored_as(state: int, condition: Any = None) -> Any:
            more = true() if condition is None else condition
            return in_range(dialect, state) & (job.rank == inline(0)) & more

        def by_time(*conditions: Any) -> _Range:
            return _Range(dialect, [job.at, job.id], *conditions)

        queue, is_grouped = dialect.indexed_queue(job), job.ready_group > inline(0)
        group_order = [job.ready_group, queue, job.state, job.rank, job.at, job.id]
        expired, *others = [by_time(stored_as(state, due)) for state in states.BECOME_READY]
        ready = _Range(dialect, [job.rank, job.at, job.id], in_range(dialect, states.READY))
        grouped = _Range(dialect, group_order, is_grouped & (queue == bindparam("queue_")))
        running = stored_as(states.RUNNING, ~due)
        self._browsed: dict[State, list[_Range]] = {
            "ready": [expired, ready, *others, grouped],
            "delayed": [by_time(stored_as(states.DELAYED, ~due))],
            "waiting": [
                by_time(stored_as(states.WAITING)),
                by_time(stored_as(states.WAITING_TO_RUN, ~due)),
                by_time(stored_as(states.WAITING_TO_FAIL, ~due)),
                by_time(stored_as(states.BLOCKED)),
            ],
            "running": [by_time(running)],
            "failed": [by_time(stored_as(states.FAILED), stored_as(states.WAITING_TO_FAIL, due))],
        }
        # The index mixes the groups of all queues. A scan reads them all, and skips those of other
        # queues itself, because that bounds what one call reads.
        self._all_groups = _Range(dialect, group_order, is_grouped)
        self._scanned: dict[State, list[_Range]] = {
            **self._browsed,
            # A reserve moves jobs from the first ranges into the last two, so those come last.
            "ready": [expired, *others, ready, self._all_groups],
            # A renewal changes `at`, which could take a job past the cursor. As an expression, the
            # id keeps the planner from walking through the primary key.
            "running": [_Range(dialect, [job.id + literal_column("''")], running)],
        }
        self._chosen = chosen = dialect.keyed(jobs, job.id, "ids")
        large = select(job.id, job.size).where(chosen, job.size > inline(0))
        self._sizes = dialect.compile(dialect.by_id(large))
        self._matching = lru_cache(32)(self._build_matching)

    def browse(
        self, session: Session, queue: str, state: State, offset: int, limit: int
    ) -> list[StoredJob]:
        ids: list[str] = []
        ranges = self._browsed[state]
        for each in ranges:
            params = {"queue_": queue, "offset": offset, "limit": limit - len(ids)}
            rows = session.rows(each.page, {**params, "end": offset + limit})
            ids += [row[-1] for row in rows]
            if len(ids) >= limit or each is ranges[-1]:
                break
            offset = 0 if rows or not offset else offset - session.rows(each.count, params)[0][0]
            offset = max(offset, 0)
        sizes = self._read_sizes(session, queue, ids)
        return self._inspecting.read(session, queue, ids[: fitting(sizes.values())])

    def scan(
        self, session: Session, queue: str, state: State, only: Filter, limit: int, cursor: str
    ) -> Page[StoredJob]:
        is_filtered = bool(only.name or only.payload)
        entries, more = self._walk(
            session, queue, state, BATCH_JOBS if is_filtered else limit, cursor
        )
        sizes = self._read_sizes(session, queue, [at[-1] for _, at, wanted in entries if wanted])
        examined = list(sizes)[: fitting(sizes.values(), MOST_TOUCHED)]
        matching = self._filter(session, queue, examined, only) if is_filtered else examined
        ids = matching[: min(limit, fitting((sizes[id] for id in matching), BATCH_BYTES))]
        if len(ids) < len(matching) or len(examined) < len(sizes):
            last_id = ids[-1] if len(ids) < len(matching) else examined[-1]
            entries, more = [next(e for e in entries if e[2] and e[1][-1] == last_id)], True
        jobs = [job for job in self._inspecting.read(session, queue, ids) if job.state == state]
        return Page(jobs, make_cursor([entries[-1][0], list(entries[-1][1])]) if more else None)

    def _walk(
        self, session: Session, queue: str, state: State, count: int, cursor: str
    ) -> tuple[list[_Entry], bool]:
        """Read about `count` entries from the cursor on, and say whether there may be more."""
        ranges, first, after = self._scanned[state], 0, list[int | str]()
        if cursor:
            first, after = read_cursor(cursor, tuple[int, list[int | str]])
            if first not in range(len(ranges)) or list(map(type, after)) != ranges[first].types:
                raise not_a_cursor(cursor)
        entries: list[_Entry] = []
        for number, each in enumerate(ranges[first:], first):
            is_mixed = each is self._all_groups
            limit = BATCH_JOBS if is_mixed else count - len(entries)
            params = {"queue_": queue, "limit": limit, "end": limit, **position(after)}
            rows = session.rows(each.rest if after else each.start, params)
            entries += [(number, row, not is_mixed or row[1] == queue) for row in rows]
            if len(rows) == limit:
                return entries, True
            after = []
        return entries, False

    def _read_sizes(self, session: Session, queue: str, ids: list[str]) -> dict[str, int]:
        """The size of each, in the order of `ids`. A small job counts as 0."""
        params = {"queue_": queue, "ids": self._dialect.words(ids)}
        return dict.fromkeys(ids, 0) | (session.mapping(self._sizes, params) if ids[1:] else {})

    def _filter(self, session: Session, queue: str, ids: list[str], only: Filter) -> list[str]:
        if not ids:
            return []
        params = {"queue_": queue, "ids": self._dialect.words(ids), "name_": only.name}
        params |= {f"part{n}": part for n, part in enumerate(only.payload) if part}
        statement = self._matching(tuple(name for name in params if name.startswith("part")))
        found = {id for id, name in session.rows(statement, params) if only.name in name}
        return [id for id in ids if id in found]

    def _build_matching(self, parts: Sequence[str]) -> Statement:
        """Names are compared in Python, because a database may lack a character or ignore case."""
        dialect, job = self._dialect, self._dialect.tables.jobs.c
        found = [dialect.contains(job.payload, bindparam(part)) for part in parts]
        return dialect.compile(dialect.by_id(select(job.id, job.name).where(self._chosen, *found)))

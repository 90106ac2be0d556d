"""Reads a queue from where its live jobs begin, while a long transaction keeps the dead ones.

A *floor* is a time before which a range of the index had no live job at the last look. A job can
still turn up below it, if its commit is slow or another worker hands it back. The next look from
the start finds such a job, so it is late, but never lost.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from sqlalchemy import ARRAY, BigInteger, Select, bindparam, cast, func, literal_column, select

from queuekit.contracts import BATCH_BYTES
from queuekit_sql.claiming import InOneStatement
from queuekit_sql.dialects import Dialect
from queuekit_sql.long_transactions import LongTransactions
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, Rows, Statement, inline
from queuekit_sql.states import BECOME_READY, READY, RUNNING
from queuekit_sql.tables import micros

_RANKS = range(-100, 101)
"""Each priority is a range of its own."""
_SLOW_COMMIT = micros(1)
"""A floor stays so far behind the clock, for the jobs that are inserted and not yet committed."""
_LEASES_AHEAD = micros(2)
"""The leases of finished jobs end in the future, so only those that end soon are looked at."""


@dataclass
class _Queue:
    start_again_at: float
    """When to look from the start again, on the monotonic clock."""
    ready: list[int]
    later: list[int]
    """For each state of `BECOME_READY`."""
    live_ranks: list[tuple[int, int]] = field(default_factory=list)
    """Each rank that had a ready job at the last look, with its floor."""


class Floors:
    """`look` has the columns that every look begins with. This class adds the first times."""

    def __init__(
        self, dialect: Dialect, look: Select[Any], long: LongTransactions, *, skip_locked: bool
    ) -> None:
        job, queue = dialect.tables.jobs.c, bindparam("queue_")  # type: ignore[var-annotated]

        def first_at(state: int, rank: Any, floor: Any, *more: Any) -> Any:
            return dialect.first_at(queue, state, None, job.rank == rank, job.at >= floor, *more)

        floors = func.string_to_array(bindparam("floors"), literal_column("' '"))
        each = func.unnest(cast(floors, ARRAY(BigInteger)))
        ranks = each.table_valued("floor", with_ordinality="place").render_derived("ranks")
        first = first_at(READY, ranks.c.place + inline(_RANKS.start - 1), ranks.c.floor)
        ready = func.array(select(first.correlate(ranks)).select_from(ranks).scalar_subquery())
        soon = {RUNNING: [job.at <= dialect.now + inline(_LEASES_AHEAD)]}
        later = [
            first_at(state, inline(0), bindparam(f"floor{state}"), *soon.get(state, ()))
            for state in BECOME_READY
        ]
        self._look = dialect.compile(look.add_columns(ready, *later), prepared=True)
        above = job.rank == bindparam("rank_"), job.at >= bindparam("floor")
        self._claim = InOneStatement(dialect, *above, skip_locked=skip_locked)
        self._long = long
        self._queues: dict[str, _Queue] = {}

    def __contains__(self, queue: str) -> bool:
        return queue in self._queues

    def look(self, session: Session, params: Params, usual: Statement) -> Sequence[Any]:
        """Return the row of the `usual` look, which is what runs unless it has been slow."""
        name = params["queue_"]
        queue = self._queues.get(name)
        if queue is None or monotonic() >= queue.start_again_at:
            self._queues.pop(name, None)
            (row,), again = self._long.read_from_start(session, lambda: session.rows(usual, params))
            # queuekit's own queues, such as the outbox, must be read in exact order.
            if again is None or name.startswith("@"):
                return row
            now, _, _, ready, *later = row
            ranks = _floors(now, [None if ready is None else 0] * len(_RANKS))
            self._queues[name] = queue = _Queue(again, ranks, _floors(now, later))
        return self._look_above(session, params, queue)

    def _look_above(self, session: Session, params: Params, queue: _Queue) -> Sequence[Any]:
        floors = {f"floor{s}": floor for s, floor in zip(BECOME_READY, queue.later, strict=True)}
        ((now, paused, grouped, ready, *later),) = session.rows(
            self._look, {**params, **floors, "floors": " ".join(map(str, queue.ready))}
        )
        queue.ready, queue.later = _floors(now, ready), _floors(now, later)
        queue.live_ranks = [each for each in zip(_RANKS, ready, strict=True) if each[1] is not None]
        return now, paused, grouped, queue.live_ranks[0][1] if queue.live_ranks else None, *later

    def claim(self, session: Session, params: Params) -> Rows:
        """Lease the first jobs of each rank that the last look found, until there are enough."""
        queue = self._queues.get(params["queue_"])
        rows: list[Any] = []
        for rank, floor in queue.live_ranks if queue else ():
            limit = params["limit"] - len(rows)
            if limit == 0 or sum(len(row[2]) + len(row[3] or "") for row in rows) >= BATCH_BYTES:
                break
            rows += self._claim(session, {**params, "limit": limit, "rank_": rank, "floor": floor})
        return rows

    def lower(self, name: str, at: int) -> None:
        """Call this after making jobs ready at their old places, of which `at` is the first."""
        if queue := self._queues.get(name):
            queue.ready = [min(floor, at) for floor in queue.ready]


def _floors(now: int, firsts: Sequence[int | None]) -> list[int]:
    highest = now - _SLOW_COMMIT
    return [highest if first is None else min(first, highest) for first in firsts]

"""Changes leased jobs without reading them first. Each statement checks their tokens."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from msgspec.json import encode
from sqlalchemy import (
    ColumnElement,
    Integer,
    Text,
    any_,
    bindparam,
    case,
    cast,
    exists,
    func,
    literal_column,
    null,
    select,
)

from queuekit.contracts import Block, Reserved, Signal
from queuekit.contracts.queues import main_queue
from queuekit_sql import history
from queuekit_sql.dialects import Dialect, Fault
from queuekit_sql.session import Session
from queuekit_sql.signals import Signals, path_of
from queuekit_sql.statement import Params, Statement, inline
from queuekit_sql.tables import micros

_MISMATCH = "queuekit will check this settlement again, which is routine. Jobs that matched: "


def worker_of(job: Reserved) -> str:
    """A worker's tokens start with the same characters, and its side jobs' with other ones."""
    return job.token[:17]


class Leases:
    def __init__(self, dialect: Dialect, signals: Signals) -> None:
        jobs = dialect.tables.jobs
        job = jobs.c
        self._dialect = dialect
        self._signals = signals

        def when_held(statement: Any) -> Callable[[bool], Statement]:
            def build(one_token: bool) -> Statement:
                checked = dialect.by_id(statement.where(self._held(one_token)))
                return dialect.compile(checked, prepared=True)

            return cache(build)

        self._renew = when_held(jobs.update().values(at=dialect.now + bindparam("lease")))
        self._lock = when_held(select(job.id).order_by(job.id).with_for_update())
        uncancelled = jobs.delete().where(job.queue == bindparam("queue_"), job.cancelled == null())
        self._delete = when_held(uncancelled)
        self._delete_unsignalled = when_held(uncancelled.where(job.signal_count == null()))
        self._finish = cache(self._build_finish)
        self._save = cache(self._build_save)

    def renew(self, session: Session, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        stale: set[str] = set()
        statements = list(self._statements(jobs))
        if len(statements) > 1:
            session.begin()
        for one_token, ids, params in statements:
            params = {**params, "lease": micros(seconds)}
            if session.count(self._renew(one_token), params) < len(ids):
                held = {id for (id,) in session.rows(self._lock(one_token), params)}
                stale.update(id for id in ids if id not in held)
        return stale

    def delete(self, session: Session, queue: str, jobs: Sequence[Reserved]) -> bool:
        """Delete jobs with their signals. If any is stale or cancelled, return False, and then the
        caller must roll back."""
        for one_token, ids, params in self._statements(jobs):
            params = {**params, "queue_": queue}
            left = len(ids) - session.count(self._delete_unsignalled(one_token), params)
            if left:
                signalled = session.rows(self._lock(one_token), params)
                if session.count(self._delete(one_token), params) < left:
                    return False
                self._signals.delete_all(session, [(queue, id) for (id,) in signalled])
        return True

    def finish(
        self, session: Session, queue: str, jobs: Sequence[Reserved], block: Block | None
    ) -> bool:
        """On PostgreSQL: `delete`, store the block and commit, all in one round trip.

        If it returns False, nothing has changed.
        """
        one_token, _, params = self._statement(jobs, len({job.token for job in jobs}) == 1)
        params = {**params, "suffix": path_of(queue, ""), "count": len(jobs)}
        if block:
            params |= history.values(main_queue(queue), block)
        return self._all_or_nothing(session, self._finish(one_token, block is not None), params)

    def save(self, session: Session, jobs: Sequence[Reserved], signals: Sequence[Signal]) -> bool:
        """On PostgreSQL: store new signals without weight for these jobs, in one round trip.

        If it returns False, nothing has changed.
        """
        _, _, params = self._statement(jobs, False)
        counts = encode(Counter(signal.id for signal in signals)).decode()
        params = {**params, **self._signals.arrays(signals), "counts": counts, "count": len(jobs)}
        return self._all_or_nothing(session, self._save(), params)

    def _all_or_nothing(self, session: Session, statement: Statement, params: Params) -> bool:
        try:
            session.count(statement, params)
        except Exception as error:
            if _MISMATCH not in str(error) and self._dialect.fault(error) is not Fault.EXISTS:
                raise
            session.committing = False
            return False
        return True

    def _statements(self, jobs: Sequence[Reserved]) -> Iterator[tuple[bool, list[str], Params]]:
        """Split leases into as few statements as is worthwhile.

        For many jobs, a statement for each token is cheaper than a list of ids with their tokens.
        It is also the only way to tell apart two leases of one id, which a renewal can have.
        """
        tokens = {job.token for job in jobs}
        few_each = len(jobs) < 100 * len(tokens)
        if len(tokens) == 1 or (few_each and len({job.id for job in jobs}) == len(jobs)):
            yield self._statement(jobs, len(tokens) == 1)
            return
        by_token = defaultdict(list)
        for job in jobs:
            by_token[job.token].append(job)
        yield from (self._statement(own, True) for own in by_token.values())

    def _statement(
        self, jobs: Sequence[Reserved], one_token: bool
    ) -> tuple[bool, list[str], Params]:
        """Whether the jobs share one token, their ids, and the parameters of `_held`."""
        words, ids = self._dialect.words, sorted(dict.fromkeys([job.id for job in jobs]))
        held = jobs[0].token if one_token else words(f"{job.id}:{job.token}" for job in jobs)
        return one_token, ids, {"ids": words(ids), "held": held, "worker": worker_of(jobs[0])}

    def _held(self, one_token: bool) -> ColumnElement[bool]:
        dialect, job = self._dialect, self._dialect.tables.jobs.c
        held = job.token == bindparam("held")
        if not one_token:
            held = dialect.in_set(job.id + literal_column("':'") + job.token, "held")
        return dialect.in_turn(dialect.among(job.id, "ids") & held)

    def _build_finish(self, one_token: bool, has_block: bool) -> Statement:
        """It does not see a signal that was stored while it waited for a job's lock. It does see
        the job's latest count of signals, so that case is a mismatch too."""
        dialect = self._dialect
        jobs, signals = dialect.tables.jobs, dialect.tables.signals
        # A token belongs to one queue. Naming that too would lead the planner to a slower scan.
        delete = jobs.delete().where(self._held(one_token), jobs.c.cancelled == null())
        deleted = delete.returning(jobs.c.id, jobs.c.signal_count).cte("deleted")
        signalled = select(deleted.c.id + bindparam("suffix")).where(
            deleted.c.signal_count != null()
        )
        of_jobs = signals.c.job == any_(func.array(signalled.scalar_subquery()))
        dropped = signals.delete().where(exists(signalled), of_jobs).returning(signals.c.weight)
        signals_dropped = select(func.count()).select_from(dropped.cte("dropped")).scalar_subquery()
        signals_had = func.coalesce(func.sum(deleted.c.signal_count), inline(0))
        mismatch = (func.count() != bindparam("count")) | (signals_had != signals_dropped)
        query = select(_failing_if(mismatch)).select_from(deleted)
        if has_block:
            query = query.add_cte(history.insertion(dialect).cte("stored"))
        return dialect.compile(query, prepared=True)

    def _build_save(self) -> Statement:
        """The ids are in a subquery, which hides their number from the planner. It would otherwise
        make a new plan for each call with few of them, which takes longer than the write. The
        counts are in one so that they are parsed once, and not for each row."""
        from sqlalchemy.dialects.postgresql import JSONB  # Other databases need not load it.

        jobs = self._dialect.tables.jobs
        ids = func.string_to_array(
            select(bindparam("ids")).scalar_subquery(), literal_column("' '")
        )
        lease = jobs.c.id + literal_column("':'") + jobs.c.token
        held = (jobs.c.id == any_(ids)) & self._dialect.in_set(lease, "held")
        counts = select(cast(cast(bindparam("counts"), Text), JSONB)).scalar_subquery()
        added = cast(counts.op("->>")(jobs.c.id), Integer)
        counted = (
            jobs.update()
            .where(self._dialect.in_turn(held))
            .values(
                signal_count=func.coalesce(jobs.c.signal_count, inline(0)) + added,
                signal_weight=func.coalesce(jobs.c.signal_weight, inline(0)),
            )
        )
        query = select(_failing_if(func.count() != bindparam("count")))
        query = query.select_from(counted.returning(jobs.c.id).cte("counted"))
        return self._dialect.compile(
            query.add_cte(self._signals.insertion().cte("stored")), prepared=True
        )


def _failing_if(mismatch: Any) -> Any:
    """A statement can undo itself only by failing, so on a mismatch this makes a cast fail."""
    failure = cast(func.concat(literal_column(f"'{_MISMATCH}'"), func.count()), Integer)
    return case((mismatch, failure))

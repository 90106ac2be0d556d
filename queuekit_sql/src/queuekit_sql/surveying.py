"""Answers a survey with one statement, whose cost does not grow with the number of jobs."""

from collections import deque
from collections.abc import Callable
from time import monotonic
from typing import Any

from sqlalchemy import BigInteger, cast, func, literal_column, null, select, union_all

from queuekit.contracts import COMMAND, Survey
from queuekit_sql.dialects import Dialect
from queuekit_sql.long_transactions import LongTransactions
from queuekit_sql.records import PAUSE
from queuekit_sql.session import Session
from queuekit_sql.statement import Statement, inline
from queuekit_sql.states import RUNNING, TERMINATED
from queuekit_sql.tables import FOR_EVER, key_text

_WAIT, _CANCELLED = "@wait", "@cancelled"
_RECENT_QUEUES = 20


def _text(value: str) -> Any:
    return literal_column(f"'{value}'")


class Surveying:
    """The statement's rows have a kind, a name, a number and a value."""

    def __init__(
        self,
        dialect: Dialect,
        long: LongTransactions | None,
        time_to_wait: Callable[[Session, str], float | None],
    ) -> None:
        tables, now = dialect.tables, dialect.now
        record, job, listed = tables.records.c, tables.jobs.c, tables.cancellations.c
        controls = select(record.kind, record.name, cast(null(), BigInteger), record.value).where(
            record.kind.in_([_text(PAUSE), _text(COMMAND)]), record.expires_at + inline(0) > now
        )
        first = union_all(*dialect.heads(tables.jobs), *dialect.heads(tables.groups))
        head = first.subquery("heads").c
        waits = select(_text(_WAIT), head.name, func.min(head.at) - now, null())
        waits = waits.where(head.at < inline(FOR_EVER)).group_by(head.name)
        # The sum keeps a planner from looking for the state in the secondary index.
        is_leased = job.state + inline(0) == inline(RUNNING)
        mark = select(job.cancelled).where(
            job.id == listed.id, job.queue == listed.queue, is_leased
        )
        cancelled = select(
            _text(_CANCELLED), listed.id, dialect.by_id(mark).scalar_subquery(), null()
        )
        self._survey = dialect.compile(union_all(controls, waits, cancelled), prepared=True)
        self._without_waits = dialect.compile(union_all(controls, cancelled), prepared=True)
        self._long, self._time_to_wait = long, time_to_wait
        self._recent: deque[str] = deque(maxlen=_RECENT_QUEUES)
        self._due_at: dict[str, float] = {}
        self._start_again_at = 0.0

    def note_reserve(self, queue: str) -> None:
        if self._long and queue not in self._recent:
            self._recent.append(queue)

    def survey(self, session: Session) -> Survey:
        if self._long is None:
            return self._read(session, self._survey)
        if monotonic() < self._start_again_at:
            return self._from_memory(session)
        survey, again = self._long.read_from_start(
            session, lambda: self._read(session, self._survey)
        )
        if again:
            now = monotonic()
            self._due_at = {queue: now + wait for queue, wait in survey.waits.items()}
            self._start_again_at = again
        return survey

    def _from_memory(self, session: Session) -> Survey:
        """A long transaction has made it slow to find the queues. Until the next whole survey, only
        those from which this process has lately reserved are read again."""
        survey, now = self._read(session, self._without_waits), monotonic()
        waits: dict[str, float | None] = {q: max(at - now, 0) for q, at in self._due_at.items()}
        waits |= {queue: self._time_to_wait(session, queue) for queue in tuple(self._recent)}
        for queue, wait in waits.items():
            if wait is not None and queue not in survey.paused:
                survey.waits[queue] = wait
        return survey

    def _read(self, session: Session, statement: Statement) -> Survey:
        survey = Survey({}, set(), {}, {})
        for kind, name, number, value in session.rows(statement):
            kind, name = key_text(kind), key_text(name)
            if kind == PAUSE:
                survey.paused.add(name)
            elif kind == COMMAND:
                survey.commands[name] = bytes(value)
            elif kind == _WAIT:
                survey.waits[name] = max(int(number), 0) / 1e6
            elif number:
                survey.cancelled[name] = number == TERMINATED or survey.cancelled.get(name, False)
        for queue in survey.paused:
            survey.waits.pop(queue, None)
        return survey

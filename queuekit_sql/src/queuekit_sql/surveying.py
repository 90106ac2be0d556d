"""Answers a survey with one statement, whose cost does not grow with the number of jobs."""

from typing import Any

from sqlalchemy import BigInteger, cast, func, literal_column, null, select, union_all

from queuekit.contracts import COMMAND, Survey
from queuekit_sql.dialects import Dialect
from queuekit_sql.records import PAUSE
from queuekit_sql.session import Session
from queuekit_sql.statement import inline
from queuekit_sql.states import RUNNING, TERMINATED
from queuekit_sql.tables import FOR_EVER, key_text

_WAIT, _CANCELLED = "@wait", "@cancelled"


def _text(value: str) -> Any:
    return literal_column(f"'{value}'")


class Surveying:
    """The statement's rows have a kind, a name, a number and a value."""

    def __init__(self, dialect: Dialect) -> None:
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

    def survey(self, session: Session) -> Survey:
        survey = Survey({}, set(), {}, {})
        for kind, name, number, value in session.rows(self._survey):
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

"""Writes about leased jobs, each of which checks its token."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from msgspec.structs import astuple, replace
from sqlalchemy import bindparam, null, select

from queuekit.contracts import Outcome, Reserved, grouping
from queuekit_sql.bulk import Bulk
from queuekit_sql.changes import ById
from queuekit_sql.dialects import Dialect
from queuekit_sql.leasing import made_ready, to_old_place
from queuekit_sql.pushing import Pushing
from queuekit_sql.session import Session
from queuekit_sql.statement import Params, inline
from queuekit_sql.tables import DELAYED, FAILED, micros

_ATTEMPTS = ("attempts", "crashes", "error", "notes")
_FILLER = {"name": "", "payload": b"", "at": 0, "ready_at": 0}
_Leases = set[tuple[str, str]]
"""Ids with their tokens: one call may carry a job under both a stale and a good one."""
_HOLDER = 16
"""A worker's tokens share this many characters at their start."""


def _action(outcome: Outcome) -> str:
    if outcome.action != "release" or outcome.delay is None:
        return "done" if outcome.action == "replace" else outcome.action
    if grouping.is_ordered(outcome.job.group):
        return "delay in place" if micros(outcome.delay) else "release"
    return "delay" if micros(outcome.delay) else "requeue"


class Settling:
    def __init__(self, dialect: Dialect, pushing: Pushing) -> None:
        job = dialect.tables.jobs.c
        self._dialect = dialect
        self._pushing = pushing
        places = select(job.id, job.queue, job.ready_at).where(dialect.among(job.id, "ids"))
        self._places = dialect.compile(dialect.by_id(places))
        self._attempts = Bulk(dialect, dialect.tables.jobs, _ATTEMPTS)
        self._change = cache(self._build)

    def renew(self, session: Session, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        return {id for id, _ in self._apply(session, jobs, "renew", {"delay": micros(seconds)})}

    def settle(
        self, session: Session, done: Sequence[Reserved], outcomes: Sequence[Outcome]
    ) -> set[str]:
        marked = [job for job in done if job.key or job.group]
        ended = [outcome for outcome in outcomes if outcome.action != "keep"]
        ended = [each for each in ended if each.job.key or each.job.group or each.successor]
        noted = [each for each in outcomes if each.attempts and each.action != "replace"]
        alike: dict[tuple[str, float | None], list[Reserved]] = defaultdict(list)
        for outcome in outcomes:
            alike[_action(outcome), outcome.delay].append(outcome.job)
        if marked or ended or noted or len(alike) + bool(done) > 1:
            session.begin()
        over = [*marked, *(outcome.job for outcome in ended if outcome.action != "release")]
        self._pushing.holders.lock(session, ((job.queue, job.id, job.key) for job in over))
        places = self._read_places(session, [each.job.id for each in ended if each.successor])
        stale = self._apply(session, done, "done", {})
        for (action, delay), jobs in alike.items():
            stale |= self._apply(session, jobs, action, {"delay": micros(delay or 0)})
        self._write_attempts(session, noted, stale)
        if marked or ended:
            self._let_go(session, marked, ended, stale, places)
        return {id for id, _ in stale}

    def _write_attempts(self, session: Session, outcomes: list[Outcome], stale: _Leases) -> None:
        """An upsert is the one statement that gives each row values of its own on every database.
        These rows have just been changed, so they are locked and none is inserted."""
        rows = {
            (job.id, job.queue): (job.id, job.queue, *astuple(attempts), *_FILLER.values())
            for job, attempts in ((each.job, each.attempts) for each in outcomes)
            if attempts and (job.id, job.token) not in stale
        }
        self._attempts.rows(session, ("id", "queue", *_ATTEMPTS, *_FILLER), list(rows.values()))

    def _let_go(
        self,
        session: Session,
        done: list[Reserved],
        outcomes: list[Outcome],
        stale: _Leases,
        places: dict[tuple[str, str], float],
    ) -> None:
        """Of the jobs' keys and slots."""
        done = [job for job in done if (job.id, job.token) not in stale]
        outcomes = [each for each in outcomes if (each.job.id, each.job.token) not in stale]
        over = [*done, *(outcome.job for outcome in outcomes if outcome.action != "release")]
        self._pushing.holders.drop(session, ((job.queue, job.id, job.key) for job in over))
        self._pushing.group_events.settled(session, done, outcomes)
        successors = filter(None, (outcome.successor for outcome in outcomes))
        self._pushing.push(
            session, [j if j.delay else replace(j, at=places[j.id, j.queue]) for j in successors]
        )

    def _read_places(self, session: Session, ids: list[str]) -> dict[tuple[str, str], float]:
        rows = session.rows(self._places, {"ids": self._dialect.words(ids)}) if ids else []
        return {(id, queue): at / 1e6 for id, queue, at in rows}

    def _apply(
        self, session: Session, jobs: Sequence[Reserved], action: str, params: Params
    ) -> _Leases:
        """Returns the stale ones."""
        if not jobs:
            return set()
        ids, tokens = {job.id for job in jobs}, {job.token for job in jobs}
        # Only the token tells an id's leases apart, and a change reports ids alone. And for many
        # jobs, a statement for each token is cheaper than a list of pairs.
        if len(tokens) > 1 and (len(ids) < len(jobs) or len(jobs) >= 100 * len(tokens)):
            session.begin()
            leases = ([job for job in jobs if job.token == token] for token in tokens)
            return set().union(*(self._apply(session, own, action, params) for own in leases))
        change = self._change(action, len(tokens) == 1)
        params = {**params, "holder": jobs[0].token[:_HOLDER]}
        if len(tokens) == 1:
            params = {**params, "held": jobs[0].token}
        else:
            params = {**params, "held": self._dialect.words(f"{j.id}:{j.token}" for j in jobs)}
        changed = change(session, sorted(ids), params)
        if len(changed) == len(ids):
            return set()
        ids.difference_update(changed)
        return {(job.id, job.token) for job in jobs if job.id in ids}

    def _build(self, action: str, one_token: bool) -> ById:
        dialect, table = self._dialect, self._dialect.tables.jobs
        job, later = table.c, dialect.now + bindparam("delay")
        held = job.token == bindparam("held")
        if not one_token:
            held = dialect.among(job.id + ":" + job.token, "held")
        held = dialect.in_turn(held)
        if action == "done":
            return ById(dialect, table.delete(), held)
        again = [(job.at, later), (job.ready_at, later)]
        delayed = [(job.state, inline(DELAYED)), (job.token, null())]
        failed = [(job.state, inline(FAILED)), (job.token, null()), (job.holds, inline(0))]
        values: list[tuple[Any, Any]] = {
            "renew": [(job.at, later)],
            "keep": [(job.token, job.token)],
            "release": to_old_place(job),
            "requeue": [*made_ready(job), *again],
            "delay": [*delayed, *again],
            "delay in place": [*delayed, (job.at, later)],
            "fail": [*failed, (job.at, dialect.now)],
        }[action]  # type: ignore[assignment]
        return ById(dialect, table.update().ordered_values(*values), held)

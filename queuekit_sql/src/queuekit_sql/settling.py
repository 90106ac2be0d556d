"""Writes about leased jobs, each of which checks its token."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import bindparam, null

from queuekit.contracts import History, Outcome, Reserved
from queuekit_sql.changes import ById
from queuekit_sql.database import Session
from queuekit_sql.dialects import Dialect
from queuekit_sql.leasing import back_in_line
from queuekit_sql.statement import Params, inline, new
from queuekit_sql.tables import DELAYED, FAILED, READY, micros

_HISTORY = ("attempts", "crashes", "error", "notes")
_HOLDER = 16
"""A worker's tokens share this many characters at their start."""


class Settling:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self._change = cache(self._build)

    def renew(self, session: Session, jobs: Sequence[Reserved], seconds: float) -> set[str]:
        return self._apply(session, jobs, "renew", {"delay": micros(seconds)})

    def settle(
        self, session: Session, done: Sequence[Reserved], outcomes: Sequence[Outcome]
    ) -> set[str]:
        alike: dict[tuple[str, History | None, float | None], list[Reserved]] = defaultdict(list)
        for outcome in outcomes:
            alike[outcome.action, outcome.history, outcome.delay].append(outcome.job)
        if len(alike) + bool(done) > 1:
            session.begin()
        stale = self._apply(session, done, "done", {})
        for (action, history, delay), jobs in alike.items():
            params: dict[str, Any] = {"delay": micros(delay or 0)}
            if action == "release" and delay is not None:
                action = "delay" if params["delay"] > 0 else "requeue"
            if history:
                params |= {f"{name}_": getattr(history, name) for name in _HISTORY}
            stale |= self._apply(session, jobs, action, params)
        return stale

    def _apply(
        self, session: Session, jobs: Sequence[Reserved], action: str, params: Params
    ) -> set[str]:
        if not jobs:
            return set()
        ids, tokens = {job.id for job in jobs}, {job.token for job in jobs}
        if len(ids) < len(jobs) and len(tokens) > 1:
            # Only the token tells an id's leases apart, and a change reports ids alone.
            session.begin()
            leases = ([job for job in jobs if job.token == token] for token in tokens)
            return set().union(*(self._apply(session, own, action, params) for own in leases))
        change = self._change(action, "attempts_" in params, len(tokens) == 1)
        params = {**params, "holder": jobs[0].token[:_HOLDER]}
        if len(tokens) == 1:
            params = {**params, "held": jobs[0].token}
        else:
            params = {**params, "held": self._dialect.words(f"{j.id}:{j.token}" for j in jobs)}
        changed = change(session, sorted(ids), params)
        return set() if len(changed) == len(ids) else ids.difference(changed)

    def _build(self, action: str, with_history: bool, one_token: bool) -> ById:
        dialect, table = self._dialect, self._dialect.tables.jobs
        job, later = table.c, dialect.now + bindparam("delay")
        held = job.token == bindparam("held")
        if not one_token:
            held = dialect.among(job.id + ":" + job.token, "held")
        held = dialect.in_turn(held)
        if action == "done":
            return ById(dialect, table.delete(), held)
        again = [(job.at, later), (job.ready_at, later), (job.token, null())]
        values: list[tuple[Any, Any]] = {
            "renew": [(job.at, later)],
            "keep": [(job.token, job.token)],
            "release": back_in_line(job),
            "requeue": [(job.state, inline(READY)), (job.nice, -job.priority), *again],
            "delay": [(job.state, inline(DELAYED)), *again],
            "fail": [(job.state, inline(FAILED)), (job.at, dialect.now), (job.token, null())],
        }[action]  # type: ignore[assignment]
        if with_history:
            values += [(job[name], new(name)) for name in _HISTORY]
        return ById(dialect, table.update().ordered_values(*values), held)

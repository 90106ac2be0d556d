"""News for a group. It is only ever appended, so no push or settle waits for a group's row."""

import os
import time
from collections import Counter
from collections.abc import Iterable, Sequence

from queuekit.contracts import Envelope, Outcome, Reserved, flow
from queuekit_sql import traits
from queuekit_sql.bulk import Bulk
from queuekit_sql.database import Session
from queuekit_sql.dialects import Dialect
from queuekit_sql.tables import NUDGE

UNKNOWN, NOTHING = -101, 101
"""A nudge's `nice` if jobs of any priority joined the line, or none did."""
PUSHED = -1
"""A nudge's `lane` if its limits are the latest. Otherwise that is a number of failures."""


class Nudges:
    def __init__(self, dialect: Dialect) -> None:
        self._bulk = Bulk(dialect, dialect.tables.groups)

    def pushed(self, session: Session, jobs: Sequence[Envelope]) -> None:
        news: dict[tuple[str, str], int] = {}
        for job in jobs:
            if job.group:
                nice = news.pop((job.queue, job.group), NOTHING)
                news[job.queue, job.group] = min(nice, -job.priority)
        self._append(session, [(*group, nice, PUSHED) for group, nice in news.items()])

    def returned(self, session: Session, queue: str, all_traits: Iterable[str | None]) -> None:
        """Jobs have gone back into their lines, or been removed."""
        groups = {traits.split(each)[1] for each in set(all_traits)} - {""}
        self._append(session, [(queue, group, UNKNOWN, 0) for group in groups])

    def settled(self, session: Session, done: Iterable[Reserved], ended: Sequence[Outcome]) -> None:
        jobs = [*done, *(outcome.job for outcome in ended)]
        news = {(job.queue, job.group): NOTHING for job in jobs if flow.limits_of(job.group)}
        released = [outcome.job for outcome in ended if outcome.action == "release"]
        news |= {(job.queue, job.group): UNKNOWN for job in released if job.group}
        failures = Counter((each.job.queue, each.job.group) for each in ended if each.failure)
        self._append(session, [(*group, nice, failures[group]) for group, nice in news.items()])

    def _append(self, session: Session, news: list[tuple[str, str, int, int]]) -> None:
        if news:
            stem = f"{time.time_ns():016x}{os.urandom(8).hex()}"
            rows = [(f"{stem}{n:04x}", NUDGE, 0, *each) for n, each in enumerate(news)]
            self._bulk.rows(session, ("id", "state", "at", "queue", "spec", "nice", "lane"), rows)

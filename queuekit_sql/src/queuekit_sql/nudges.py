"""News for groups. It is only ever appended, so no push or settle waits for a group's row."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from queuekit.contracts import Envelope, Outcome, Reserved, grouping
from queuekit_sql import traits
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.session import Session
from queuekit_sql.tables import NUDGE

News = tuple[str, int, int]
"""A group, the `nice` of jobs that joined its line, and a number of failures."""
UNKNOWN, NOTHING = -101, 101
"""The `nice` if jobs of any priority joined the line, or none did."""
PUSHED = -1
"""In place of the failures, if the group's limits are the latest."""

_COLUMNS = ("id", "queue", "state", "nice", "at", "lane", "spec", "usage")
decode = msgspec.json.Decoder(list[News]).decode


class Nudges:
    """One row has all that a call tells a queue. Its `lane` is 1 if that includes a failure."""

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
        news = {(job.queue, job.group): NOTHING for job in jobs if grouping.has_limits(job.group)}
        released = [outcome.job for outcome in ended if outcome.action == "release"]
        news |= {(job.queue, job.group): UNKNOWN for job in released if job.group}
        failures = Counter((each.job.queue, each.job.group) for each in ended if each.failure)
        self._append(session, [(*g, nice, failures.get(g, 0)) for g, nice in news.items()])

    def _append(self, session: Session, news: list[tuple[str, str, int, int]]) -> None:
        by_queue: dict[str, list[News]] = defaultdict(list)
        for each in news:
            by_queue[each[0]].append(each[1:])
        for queue, own in by_queue.items():
            id = f"{time.time_ns():016x}{os.urandom(8).hex()}"
            failed = int(any(failures > 0 for _, _, failures in own))
            text = msgspec.json.encode(own).decode()
            # The `spec` is unused, but an application's session may take an empty one for NULL.
            self._bulk.rows(session, _COLUMNS, [(id, queue, NUDGE, 0, 0, failed, "-", text)])

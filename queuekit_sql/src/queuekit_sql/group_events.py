"""Tells the next reserve what has happened to groups.

Events are only ever appended, so no push or settlement waits for the lock on a group's row.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from queuekit.contracts import Envelope, Outcome, Reserved, grouping
from queuekit.contracts.scheduling import NOTHING, UNKNOWN
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.rows import JobRow
from queuekit_sql.session import Session
from queuekit_sql.tables import EVENTS

GroupEvent = tuple[str, int, int]
"""A group, the rank of its most urgent newly ready job, and a number of failures."""
PUSHED = -1
"""Stands in place of the failures for a push, whose limits replace the group's earlier ones."""

_COLUMNS = ("id", "queue", "state", "rank", "at", "group_hash", "spec", "usage")
decode = msgspec.json.Decoder(list[GroupEvent]).decode


class GroupEvents:
    """One row holds all of a call's events for a queue. Its `group_hash` is 1 if any is a failure,
    and otherwise 0."""

    def __init__(self, dialect: Dialect) -> None:
        self._bulk = Bulk(dialect, dialect.tables.groups)

    def pushed(self, session: Session, jobs: Iterable[Envelope | JobRow]) -> None:
        events: dict[tuple[str, str], int] = {}
        for job in jobs:
            if job.group:
                rank = events.pop((job.queue, job.group), NOTHING)
                events[job.queue, job.group] = min(rank, -job.priority)
        self._append(session, [(*group, rank, PUSHED) for group, rank in events.items()])

    def returned(self, session: Session, queue: str, groups: set[str]) -> None:
        """Report that jobs of these groups have become ready again, or have been removed."""
        self._append(session, [(queue, group, UNKNOWN, 0) for group in groups if group])

    def settled(self, session: Session, done: Iterable[Reserved], ended: Sequence[Outcome]) -> None:
        jobs = [*done, *(outcome.job for outcome in ended)]
        events = {(job.queue, job.group): NOTHING for job in jobs if grouping.has_limits(job.group)}
        released = [outcome.job for outcome in ended if outcome.action == "release"]
        events |= {(job.queue, job.group): UNKNOWN for job in released if job.group}
        failures = Counter((each.job.queue, each.job.group) for each in ended if each.failure)
        self._append(session, [(*g, rank, failures.get(g, 0)) for g, rank in events.items()])

    def _append(self, session: Session, events: list[tuple[str, str, int, int]]) -> None:
        by_queue: dict[str, list[GroupEvent]] = defaultdict(list)
        for each in events:
            by_queue[each[0]].append(each[1:])
        for queue, own in by_queue.items():
            id = f"{time.time_ns():016x}{os.urandom(8).hex()}"
            failed = int(any(failures > 0 for _, _, failures in own))
            text = msgspec.json.encode(own).decode()
            # The `spec` is unused, but an application's session may take an empty one for NULL.
            self._bulk.rows(session, _COLUMNS, [(id, queue, EVENTS, 0, 0, failed, "-", text)])

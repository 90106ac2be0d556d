"""Tells the next reserve what has happened to groups.

Events are only ever appended, so no push or settlement waits for the lock on a group's row.
"""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from queuekit.contracts import Envelope, Settlement, grouping
from queuekit.contracts.scheduling import NOTHING, UNKNOWN
from queuekit_sql.bulk import Bulk
from queuekit_sql.dialects import Dialect
from queuekit_sql.rows import JobRow
from queuekit_sql.session import Session
from queuekit_sql.tables import EVENTS


class GroupEvent(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    group: str
    rank: int
    """That of its most urgent newly ready job."""
    failures: int
    refund: tuple[float, int] | None = None
    """The `counted_until` and the number of some jobs that have not started."""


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
        own = [(queue, GroupEvent(group, rank, PUSHED)) for (queue, group), rank in events.items()]
        self._append(session, own)

    def returned(self, session: Session, queue: str, groups: set[str]) -> None:
        """Report that jobs of these groups have become ready again, or have been removed."""
        self._append(session, [(queue, GroupEvent(group, UNKNOWN, 0)) for group in groups if group])

    def settled(self, session: Session, settlement: Settlement) -> None:
        ended = [outcome for outcome in settlement.outcomes if outcome.action != "keep"]
        jobs = [job for job in (*settlement.done, *(each.job for each in ended)) if job.group]
        if not jobs:
            return
        ranks = {job.group: NOTHING for job in jobs if grouping.has_limits(job.group)}
        released = [outcome.job for outcome in ended if outcome.action == "release"]
        ranks |= {job.group: UNKNOWN for job in released if job.group}
        failures = Counter(each.job.group for each in ended if each.failure)
        refunds = Counter((job.group, job.counted_until) for job in settlement.refunds())
        events = [GroupEvent(group, rank, failures.get(group, 0)) for group, rank in ranks.items()]
        events += [GroupEvent(group, NOTHING, 0, (at, n)) for (group, at), n in refunds.items()]
        self._append(session, [(settlement.queue, event) for event in events])

    def _append(self, session: Session, events: list[tuple[str, GroupEvent]]) -> None:
        """Each event comes with its queue."""
        by_queue: dict[str, list[GroupEvent]] = defaultdict(list)
        for queue, event in events:
            by_queue[queue].append(event)
        for queue, own in by_queue.items():
            id = f"{time.time_ns():016x}{os.urandom(8).hex()}"
            failed = int(any(event.failures > 0 for event in own))
            text = msgspec.json.encode(own).decode()
            # The `spec` is unused, but an application's session may take an empty one for NULL.
            self._bulk.rows(session, _COLUMNS, [(id, queue, EVENTS, 0, 0, failed, "-", text)])

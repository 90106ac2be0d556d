"""Groups failed jobs by their cause."""

import math
import time
from datetime import datetime

from msgspec import Struct

from queuekit.admin import searching
from queuekit.admin.causes import cause_of
from queuekit.admin.query import Query
from queuekit.contracts import BATCH_JOBS, Backend
from queuekit.dispatch.info import JobInfo


class FailureGroup(Struct):
    key: str
    """For `Query.cause`."""
    latest: JobInfo
    count: int
    queues: set[str]
    first_at: datetime | None


class Failures:
    """Reads from the newest failure to the oldest. Many of them can be read in several steps."""

    def __init__(self, queue: str | None = None) -> None:
        self.looked_at = 0
        self._query = Query("failed", queue)
        self._groups: dict[str, FailureGroup] = {}
        self._cursor: str | None = ""

    @property
    def is_complete(self) -> bool:
        return self._cursor is None

    @property
    def groups(self) -> list[FailureGroup]:
        """The largest first."""
        return sorted(self._groups.values(), key=lambda group: -group.count)

    def read(self, store: Backend, seconds: float = math.inf) -> "Failures":
        """Go on for about so long, but for at least `BATCH_JOBS` jobs."""
        deadline = time.monotonic() + seconds
        while self._cursor is not None:
            found = searching.page(store, self._query, BATCH_JOBS, self._cursor, math.inf)
            for job in found.jobs:
                key = cause_of(job)
                group = self._groups.setdefault(key, FailureGroup(key, job, 0, set(), job.at))
                group.count, group.first_at = group.count + 1, job.at
                group.queues.add(job.queue)
            self._cursor, self.looked_at = found.cursor, self.looked_at + len(found.jobs)
            if time.monotonic() >= deadline:
                break
        return self

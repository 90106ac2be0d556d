"""Groups all the failed jobs by their cause."""

from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from msgspec import Struct

from queuekit.admin import searching
from queuekit.admin.causes import Wording, causes, wording_of
from queuekit.admin.query import Query
from queuekit.contracts import Backend


class Failure(NamedTuple):
    at: datetime
    id: str
    name: str
    error: str


class FailureGroup(Struct):
    key: str
    """For `Query.cause`."""
    latest: Failure
    first_at: datetime
    queues: set[str]
    count: int = 0
    wordings: int = 1
    """How many different names or words its errors have in one place."""


def failure_groups(
    store: Backend, queue: str | None = None, progress: Callable[[int], object] = lambda read: None
) -> list[FailureGroup]:
    """The largest first. After each page, `progress` is told how many jobs have been read."""
    by_wording: dict[Wording, FailureGroup] = {}
    read = 0
    for page in searching.pages(store, Query("failed", queue)):
        for job in page.jobs:  # They come newest first.
            assert job.at
            if (group := by_wording.get(wording := wording_of(job))) is None:
                latest = Failure(job.at, job.id, job.name, job.error)
                group = by_wording[wording] = FailureGroup("", latest, job.at, set())
            group.count, group.first_at = group.count + 1, job.at
            group.queues.add(job.queue)
        read += len(page.jobs)
        progress(read)
    groups = [
        _merged(key, [by_wording[wording] for wording in alike])
        for key, alike in causes(by_wording).items()
    ]
    return sorted(groups, key=lambda group: (group.count, group.latest), reverse=True)


def _merged(key: str, groups: list[FailureGroup]) -> FailureGroup:
    return FailureGroup(
        key,
        max(group.latest for group in groups),
        min(group.first_at for group in groups),
        {queue for group in groups for queue in group.queues},
        sum(group.count for group in groups),
        len(groups),
    )

"""Callbacks and cron ticks can be pushed again after they have run, so their runs leave a mark."""

from collections.abc import Sequence

from queuekit.contracts import Records, Reserved, Write
from queuekit.contracts.spec import read_headers

_KIND = "once"
_REMEMBERED = 3600.0


def guarded(jobs: Sequence[Reserved]) -> list[str]:
    return [job.id for job in jobs if '"once"' in job.headers and read_headers(job.headers).once]


def repeats(store: Records, ids: Sequence[str]) -> set[str]:
    return set(store.read_records(_KIND, ids))


def mark(id: str) -> Write:
    return Write(_KIND, id, b"", _REMEMBERED)

"""Jobs that workers push can be pushed again after they have run, so their runs leave a mark."""

from collections.abc import Sequence

from queuekit.contracts import Records, Reserved, Write
from queuekit.contracts.spec import read_headers

_KIND = "once"
_REMEMBERED, _FOR_CALLBACKS = 3600, 7 * 86400


def guarded(jobs: Sequence[Reserved]) -> list[str]:
    return [job.id for job in jobs if job.headers and read_headers(job.headers).once]


def repeats(store: Records, ids: Sequence[str]) -> set[str]:
    return set(store.read_records(_KIND, ids))


def mark(id: str, *, callback: bool = False) -> Write:
    seconds = _FOR_CALLBACKS if callback else _REMEMBERED
    return Write(_KIND, id, b"%d" % seconds, seconds)


def copies(store: Records) -> list[Write]:
    """All the marks, for the time that they have left."""
    return [
        Write(_KIND, id, b"%d" % left, left)
        for id, record in store.read_records(_KIND).items()
        if (left := int(int(record.value) - record.age)) > 0
    ]

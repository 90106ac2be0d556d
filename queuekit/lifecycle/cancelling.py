"""A cancellation is a signal, which workers heed until the job or the batch is gone."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from msgspec import DecodeError

from queuekit.contracts import Backend, Reserved, StoredJob, Write
from queuekit.contracts.batching import chunks
from queuekit.contracts.presence import CANCEL, SIGNAL
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import WORKFLOW_QUEUE, Opening, member_id, read_opening
from queuekit.lifecycle import removing, tallies
from queuekit.lifecycle.concluding import advance, write_all
from queuekit.lifecycle.status import UNFINISHED, look_up
from queuekit.lifecycle.tallies import News, Tally

_STORED, _COMING = b"job", b"coming"
_AWAITED_FOR, _OVERTAKEN_FOR = 7 * 86400.0, 600.0
"""Seconds for a job to come from another store, and for a chain to get ahead of its cancel."""


def cancel_job(store: Backend, id: str) -> bool:
    """Whether it was waiting or running."""
    if look_up(store, id).status not in UNFINISHED:
        return False
    store.write_record(SIGNAL, CANCEL + id, _STORED, None)
    _withdraw_if_waiting(store, id, keep_if_absent=False)
    return True


def cancel_on_arrival(store: Backend, ids: Sequence[str]) -> None:
    """For jobs that are on their way from another store."""
    write_all(store, [Write(SIGNAL, CANCEL + id, _COMING, _AWAITED_FOR) for id in ids])


def cancel_later_steps(store: Backend, ids: Sequence[str]) -> None:
    """The step before them may succeed before its worker hears that it is cancelled."""
    write_all(store, [Write(SIGNAL, CANCEL + id, _STORED, _OVERTAKEN_FOR) for id in ids])


def cancelled_jobs(signals: Mapping[str, bytes]) -> list[str]:
    return [
        key.removeprefix(CANCEL)
        for key, value in signals.items()
        if key.startswith(CANCEL) and value in (_STORED, _COMING)
    ]


def batches_around(job: Reserved) -> tuple[str, ...]:
    """Those that take it with them when they are cancelled."""
    headers = read_headers(job.headers)
    return (headers.member.batch, *headers.within) if headers.member else ()


def cancel_batch(store: Backend, id: str, *, on_its_way: bool = False) -> bool:
    """Whether it was unfinished. Workers drop the members that are not found here."""
    tally = read_batch(store, id) or (Tally() if on_its_way else None)
    if tally is None or tally.fate:
        return False
    advance(store, {id: News(stop=True)})
    for part, size in tallies.read_parts(store, id, tally).items():
        for indexes in chunks(range(size)):
            jobs = _unfinished(store, [member_id(part or id, index) for index in indexes])
            removing.withdraw(store, [job for job in jobs if job.state != "running"])
    return True


def read_batch(store: Backend, id: str) -> Tally | None:
    """Also before a worker has opened it."""
    openings = [each for each in openings_in(store.find([id])) if each.plan]
    found = tallies.read(store, [id])
    tally = found[id][0] if found else Tally()
    if tally.size is None and openings:
        tally.size, tally.allow_failures = openings[0].size, openings[0].allow_failures
    return tally if found or openings else None


def openings_in(jobs: Sequence[StoredJob]) -> list[Opening]:
    """Without the corrupt ones, which a worker reports."""
    openings = []
    for job in jobs:
        if job.queue == WORKFLOW_QUEUE:
            with suppress(DecodeError):
                openings.append(read_opening(job.payload))
    return openings


def lift(ids: Sequence[str]) -> list[Write]:
    return [Write(SIGNAL, CANCEL + id, b"", 0) for id in ids]


def tidy(store: Backend, signals: Mapping[str, bytes]) -> None:
    """Finish with signals that have stood for a while, since their writers may have died."""
    for key in signals:
        if key.startswith(removing.REMOVAL):
            removing.finish_abandoned(store, key)
    for id in cancelled_jobs(signals):
        _withdraw_if_waiting(store, id, keep_if_absent=signals[CANCEL + id] == _COMING)


def _withdraw_if_waiting(store: Backend, id: str, *, keep_if_absent: bool) -> None:
    jobs = _unfinished(store, [id])
    removed = removing.withdraw(store, [job for job in jobs if job.state != "running"])
    if removed or not (jobs or keep_if_absent):
        store.write_records(lift([id]))


def _unfinished(store: Backend, ids: Sequence[str]) -> list[StoredJob]:
    return [job for job in store.find(ids) if job.state != "failed" and job.queue[0] != "@"]

"""A cancellation is a signal, which workers heed until the job or the batch is gone."""

from collections.abc import Mapping, Sequence

from queuekit.contracts import Backend, StoredJob, Write
from queuekit.contracts.batching import chunks
from queuekit.contracts.presence import CANCEL, SIGNAL
from queuekit.contracts.workflow import WORKFLOW_QUEUE, member_id, read_opening
from queuekit.tracking import removing, tallies
from queuekit.tracking.concluding import advance
from queuekit.tracking.tallies import News, Tally


def cancel_job(store: Backend, id: str, *, on_its_way: bool = False) -> bool:
    """Whether it was waiting or running."""
    if not on_its_way and not _unfinished(store, [id]):
        return False
    store.write_record(SIGNAL, CANCEL + id, b"job", None)
    if not on_its_way:
        _withdraw_if_waiting(store, [id])
    return True


def cancel_batch(store: Backend, id: str) -> bool:
    """Whether it was unfinished. Workers drop the members that are not found here."""
    tally = read_batch(store, id)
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
    openings = [read_opening(j.payload) for j in store.find([id]) if j.queue == WORKFLOW_QUEUE]
    found = tallies.read(store, [id])
    tally = found[id][0] if found else Tally()
    if tally.size is None and openings:
        tally.size, tally.allow_failures = openings[0].size, openings[0].allow_failures
    return tally if found or openings else None


def lift(ids: Sequence[str]) -> list[Write]:
    return [Write(SIGNAL, CANCEL + id, b"", 0) for id in ids]


def tidy(store: Backend, signals: Mapping[str, bytes]) -> None:
    """Finish with signals that have stood for a while, since their writers may have died."""
    for key, value in signals.items():
        if key.startswith(removing.REMOVAL):
            removing.finish_abandoned(store, key)
        elif key.startswith(CANCEL) and value == b"job":
            _withdraw_if_waiting(store, [key.removeprefix(CANCEL)])


def _withdraw_if_waiting(store: Backend, ids: list[str]) -> None:
    jobs = _unfinished(store, ids)
    removed = removing.withdraw(store, [job for job in jobs if job.state != "running"])
    if gone := set(ids) - ({job.id for job in jobs} - removed):
        store.write_records(lift(list(gone)))


def _unfinished(store: Backend, ids: Sequence[str]) -> list[StoredJob]:
    return [job for job in store.find(ids) if job.state != "failed" and job.queue[0] != "@"]

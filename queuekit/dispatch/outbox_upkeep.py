"""A producer's background work for the rows that it has committed: waking the workers, deleting
the outbox rows that it has pushed, and reporting those that nobody relays."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress

from queuekit.contracts import BATCH_JOBS
from queuekit.dispatch import outbox_rows, sender
from queuekit.errors import QueueError
from queuekit.settings.connections import Connection
from queuekit.transactions.databases import sharing

log = logging.getLogger("queuekit")

LOOK_SECONDS = 60.0
_GATHERING_SECONDS = 0.02
_RETRY_SECONDS = 0.25
_TRIES = 20

_lock = threading.Lock()
_gathered: dict[Hashable, list[str]] = {}
_watched: set[Connection] = set()


def _gather(
    store: Connection,
    key: Hashable,
    items: Iterable[str],
    delay: float,
    act: Callable[[list[str], bool], None],
) -> None:
    """Act once, after the delay, on all that has been given under the key by then."""

    def task(last: bool) -> None:
        with _lock:
            gathered = _gathered.pop((store, key))
        act(gathered, last)

    with _lock:
        first = (store, key) not in _gathered
        _gathered.setdefault((store, key), []).extend(items)
    if first:
        sender.later(store, delay, task)


def wake(store: Connection, queues: Iterable[str], delay: float = 0) -> None:
    _gather(store, delay, queues, delay, lambda names, last: sharing(store).wake(set(names)))


def clear(outbox: Connection, queue: str, ids: Iterable[str]) -> None:
    """Delete the outbox rows of jobs that have been pushed."""
    _gather(
        outbox, queue, ids, _GATHERING_SECONDS, lambda ids, last: _remove(outbox, queue, ids, last)
    )


def _remove(outbox: Connection, queue: str, ids: list[str], last: bool, tries: int = 1) -> None:
    try:
        while batch := ids[:BATCH_JOBS]:
            if late := set(batch) - outbox.backend.remove(queue, "delayed", batch):
                outbox.backend.remove(queue, "ready", list(late))
            del ids[:BATCH_JOBS]
    except QueueError as error:
        if last or tries == _TRIES:
            log.warning("%s %d pushed jobs stay in the outbox, and may run twice.", error, len(ids))
        else:
            sender.later(
                outbox, _RETRY_SECONDS, lambda last: _remove(outbox, queue, ids, last, tries + 1)
            )


def watch(outbox: Connection, overdue: frozenset[str] = frozenset()) -> None:
    """Look soon for rows that nobody relays, and again for as long as there are any."""
    with _lock:
        if outbox in _watched:
            return
        _watched.add(outbox)
    sender.later(outbox, LOOK_SECONDS, lambda last: _look(outbox, overdue, last))


def _look(outbox: Connection, before: frozenset[str], last: bool) -> None:
    waits: dict[str, float] = {}
    if not last:
        with suppress(QueueError):
            waits = outbox.backend.survey().waits
    waits = {queue: wait for queue, wait in waits.items() if queue.startswith(outbox_rows.OUTBOX)}
    overdue = frozenset(queue for queue, wait in waits.items() if wait == 0)
    for queue in sorted(overdue & before):
        log.error(
            "Jobs for the connection %s are overdue in the outbox at %s. Check that its store is "
            "up, and run `queuekit work` with this DATABASE_URL: a worker relays them.",
            queue.removeprefix(outbox_rows.OUTBOX),
            outbox.backend.address,
        )
    _watched.discard(outbox)
    if waits:
        watch(outbox, overdue)


def _start_afresh() -> None:
    global _lock
    _lock = threading.Lock()
    _gathered.clear()
    _watched.clear()


sender.on_fork.append(_start_afresh)

"""Keeps this process's jobs in their order, when some take a slower way to their store than others.

A debounced job carries a stamp, by which its store and its worker tell which dispatch is later. A
job of an ordered group must instead *arrive* after the earlier ones. Those can be held up in two
places: in `after_commit`'s queue, and in an outbox or a failover connection, as rows that were left
to the relays. So before such a job is pushed, this process delivers what it has in both.
"""

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import WeakSet

from msgspec.structs import replace

from queuekit.contracts import Envelope, grouping, uniqueness
from queuekit.contracts.spec import read_headers
from queuekit.contracts.system import register_at_fork
from queuekit.dispatch.outbox_rows import OUTBOX, row_id
from queuekit.errors import BackendFull, ConnectionFailed, QueueError
from queuekit.ids import new_stamp
from queuekit.settings.connections import Connection

_IN_TRANSACTION = (1, 2, 3)
"""The values of psycopg's `transaction_status` that mean that a transaction is open."""


class ByName(Envelope, gc=False):
    """A job dispatched without its code. It may be ordered, so it is treated as if it were."""


queued: set[Connection] = set()
"""The stores for which `after_commit` has yet to deliver a job whose order matters."""

in_outboxes: dict[tuple[Connection, Connection], WeakSet[Any]] = {}
"""The stores, each with an outbox in which such jobs were left to the relays. The set has the
psycopg connections on which some were written, and that may have yet to commit them."""

register_at_fork(after_in_child=queued.clear)


def matters(jobs: Iterable[Envelope]) -> bool:
    """Whether any of the jobs must arrive after this process's earlier ones."""
    return any(type(job) is ByName or grouping.is_ordered(job.group) for job in jobs)


def stamp_for_commit(jobs: Iterable[Envelope]) -> None:
    """Set the jobs' stamps to now, because a job counts as dispatched at its commit."""
    for job in jobs:
        if job.key and (stamp := uniqueness.stamp_of(job.key)):
            stamp = stamp._replace(micros=new_stamp(), may_be_late=True)
            job.key = uniqueness.with_stamp(job.key, stamp)
        elif type(job) is ByName:
            job.headers = replace(read_headers(job.headers), stamp=new_stamp()).encode()


def is_behind(store: Connection) -> bool:
    """Whether a job whose order matters could overtake an earlier one on its way to this store."""
    return store in queued or any(each is store for each, _ in list(in_outboxes))


def before_push(store: Connection, jobs: Sequence[Envelope]) -> None:
    """Deliver the earlier jobs that these must not overtake, or raise."""
    if not ((queued or in_outboxes) and matters(jobs)):
        return
    from queuekit.dispatch import after_commit

    if after_commit.is_running_here():  # It keeps the order itself.
        return
    try:
        if store in queued:
            after_commit.catch_up(store)
        relay_earlier(store)
    except BackendFull:
        raise
    except QueueError as error:  # Whatever has become of those jobs, these are not stored.
        raise ConnectionFailed(f"{error} An earlier job must be delivered first.") from error


def before_rows(store: Connection, jobs: Sequence[Envelope]) -> None:
    """Prepare for writing rows that a relay may take at once, ahead of those that are held."""
    if store in queued and matters(jobs):
        from queuekit.dispatch import after_commit

        after_commit.leave_to_relays(store)


def after_rows(
    store: Connection, outbox: Connection, jobs: Sequence[Envelope], connection: object = None
) -> None:
    """Note that these jobs are left to the relays. They may be on a psycopg `connection`."""
    if matters(jobs):
        # The set is a new one, which tells `relay_earlier` that there are rows that it may miss.
        connections = in_outboxes.get((store, outbox), WeakSet()).copy()
        connections.update([connection] if connection else [])
        in_outboxes[store, outbox] = connections


def end_hold(store: Connection, outbox: Connection, jobs: Sequence[Envelope]) -> None:
    """Let the relays have rows that this process had meant to push itself."""
    ids = list(dict.fromkeys(map(row_id, jobs)))
    outbox.backend.end_delay(OUTBOX + store.name, ids)
    after_rows(store, outbox, jobs)


def relay_earlier(store: Connection) -> None:
    """Relay the rows for this store that are ready, in each outbox in which jobs were left."""
    from queuekit.dispatch import relay

    for route, connections in list(in_outboxes.items()):
        if route[0] is store:
            is_open = any(each.info.transaction_status in _IN_TRANSACTION for each in connections)
            relay.deliver_all(route[1], OUTBOX + store.name)
            if not is_open and in_outboxes.get(route) is connections:
                in_outboxes.pop(route, None)

"""The `failover` connection: while its first store is down, the next one is its outbox."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from queuekit.contracts import Backend, Envelope
from queuekit.contracts.batching import batches
from queuekit.contracts.system import register_at_fork
from queuekit.dispatch.outbox_rows import wrap
from queuekit.errors import BackendFull, ConnectionFailed, OutcomeUnknown, QueueError
from queuekit.lifecycle import starting
from queuekit.settings.connections import Connection

log = logging.getLogger("queuekit")

_down: dict[Connection, threading.Thread] = {}
"""Each with the thread that waits for it to answer, so that no dispatch has to."""
register_at_fork(after_in_child=_down.clear)


def push(connection: Connection, jobs: Sequence[Envelope]) -> dict[str, str] | None:
    """The duplicates, which only the first store can tell."""
    return _push(connection, jobs, lambda store: store.push(jobs))


def push_workflow(connection: Connection, jobs: Sequence[Envelope]) -> None:
    """What the first store has taken of it stays there, since the rest may come from the next."""
    _push(connection, jobs, lambda store: starting.store_whole(store, jobs, may_erase=False))


def _push(
    connection: Connection,
    jobs: Sequence[Envelope],
    to_first: Callable[[Backend], dict[str, str] | None],
) -> dict[str, str] | None:
    connection.open()
    first, errors = connection.primary, []
    for member in sorted((first, *connection.fallbacks), key=_down.__contains__):
        try:
            if member is first:
                return to_first(member.backend)
            # After a lost reply both stores may have the job. Its one id lets the relay see that.
            for batch in batches([wrap(job, first.name) for job in jobs]):
                member.backend.push(batch)
            return None
        except (ConnectionFailed, OutcomeUnknown, BackendFull) as error:
            errors.append(error)
            _avoid(member, error)
    unknown = any(isinstance(error, OutcomeUnknown) for error in errors)
    message = "No failover connection took the jobs. " + " ".join(map(str, errors))
    raise (OutcomeUnknown if unknown else type(errors[0]))(message) from errors[-1]


def _avoid(member: Connection, error: QueueError) -> None:
    watch = threading.Thread(target=_await, args=(member,), name="queuekit-failover", daemon=True)
    if _down.setdefault(member, watch) is watch:
        log.warning("%s Jobs go to the next failover connection meanwhile.", error)
        with suppress(RuntimeError):  # the interpreter is exiting
            watch.start()


def _await(member: Connection) -> None:
    while True:
        time.sleep(1)
        with suppress(QueueError):
            member.backend.survey()
            break
    del _down[member]

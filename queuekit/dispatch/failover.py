"""The `failover` connection: while its first store is down, the next one is its outbox."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from queuekit.contracts import Envelope
from queuekit.contracts.system import register_at_fork
from queuekit.dispatch import ordering
from queuekit.dispatch.outbox_workflows import push_rows
from queuekit.errors import BackendFull, ConnectionFailed, OutcomeUnknown, QueueError
from queuekit.lifecycle import starting
from queuekit.settings.connections import Connection

log = logging.getLogger("queuekit")
T = TypeVar("T")

_down: dict[Connection, threading.Thread] = {}
"""The members that have failed, each with a thread that waits for it to answer again."""
register_at_fork(after_in_child=_down.clear)


def push(connection: Connection, jobs: Sequence[Envelope]) -> dict[str, str] | None:
    """Push to the first store that is up.

    Returns the duplicates, or None if a fallback took the jobs, because only the primary knows.
    """

    def push_to(member: Connection) -> dict[str, str] | None:
        if member is connection.primary:
            ordering.before_push(member, jobs)
            return member.backend.push(jobs)
        # After a lost reply both stores may have a job. The first then skips it by its id.
        _push_to_fallback(connection.primary, member, jobs)
        return None

    return try_in_turn(connection, push_to)


def push_workflow(connection: Connection, jobs: Sequence[Envelope]) -> None:
    def push_to(member: Connection) -> None:
        if member is connection.primary:
            ordering.before_push(member, jobs)
            starting.store_whole(member.backend, jobs, may_erase=False)
        else:
            _push_to_fallback(connection.primary, member, jobs)

    try_in_turn(connection, push_to)


def try_in_turn(connection: Connection, write: Callable[[Connection], T]) -> T:
    """Call `write` with each member until it succeeds. Those that are down come last."""
    connection.open()
    errors = []
    for member in sorted((connection.primary, *connection.fallbacks), key=_down.__contains__):
        try:
            return write(member)
        except (ConnectionFailed, OutcomeUnknown, BackendFull) as error:
            errors.append(error)
            _avoid(member, error)
    unknown = any(isinstance(error, OutcomeUnknown) for error in errors)
    message = "No failover connection took the jobs. " + " ".join(map(str, errors))
    raise (OutcomeUnknown if unknown else type(errors[0]))(message) from errors[-1]


def _push_to_fallback(primary: Connection, fallback: Connection, jobs: Sequence[Envelope]) -> None:
    ordering.before_rows(primary, jobs)
    push_rows(fallback.backend, jobs, primary.name)
    ordering.after_rows(primary, fallback, jobs)


def _avoid(member: Connection, error: QueueError) -> None:
    watch = threading.Thread(
        target=_wait_for_answer, args=(member,), name="queuekit-failover", daemon=True
    )
    if _down.setdefault(member, watch) is watch:
        log.warning("%s Jobs go to the next failover connection meanwhile.", error)
        with suppress(RuntimeError):  # the interpreter is exiting
            watch.start()


def _wait_for_answer(member: Connection) -> None:
    while True:
        time.sleep(1)
        with suppress(QueueError):
            member.backend.survey()
            break
    del _down[member]

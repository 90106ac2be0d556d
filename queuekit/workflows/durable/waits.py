"""`durable.sleep` and `durable.wait_for`. A deadline is saved, so later runs do not move it."""

from datetime import datetime
from typing import Any

from queuekit.contracts import grouping
from queuekit.contracts.retry import Awaited
from queuekit.errors import Misuse, WaitTimeout
from queuekit.jobs import options
from queuekit.jobs.options import Duration
from queuekit.lifecycle.durable.events import Listener
from queuekit.lifecycle.durable.requests import Listen
from queuekit.lifecycle.durable.saved import Saved
from queuekit.workflows.durable.emitting import EVENT_VALUES
from queuekit.workflows.durable.journal import Operation

_ROUNDING = 1e-4
"""A store's deadline can differ from the job's by so many seconds."""
_UNTIL_DELIVERED = 0.25
"""Seconds by which a timeout is put off while an event from before it is still on its way."""


async def sleep(name: str, length: Duration | datetime, *, blocking: bool) -> None:
    with Operation("sleep", name, blocking=blocking) as operation:
        deadline = _deadline(operation, length)
        await operation.begin()
        if not (saved := operation.find("sleep")):
            operation.count()
            saved = await operation.save(Saved("sleep", operation.name, deadline=deadline))
        operation.keeps_name = True
        if _seconds_left(operation, saved):
            await operation.wait(Awaited("sleep", operation.name, saved.deadline))


async def wait_for(name: str, timeout: Duration | datetime | None, *, blocking: bool) -> Any:
    with Operation("wait_for", name, blocking=blocking) as operation:
        deadline = None if timeout is None else _deadline(operation, timeout)
        await operation.begin()
        if not (wait := operation.find("wait")):
            operation.count()
            wait = await operation.save(Saved("wait", operation.name, deadline=deadline))
        operation.keeps_name = True
        end = operation.find("timeout") or operation.find("event") or await _listen(operation, wait)
        if end.kind == "timeout":
            raise WaitTimeout(f"The event {operation.name!r} did not come in time.")
        return EVENT_VALUES.decode(*end.value)


async def _listen(operation: Operation, wait: Saved) -> Saved:
    """Save and return the event or the timeout. If it is too early for both, the job waits."""
    job, host, name = operation.run.job, operation.run.host, operation.name
    left, deadline = _seconds_left(operation, wait), wait.deadline
    listener = Listener(job.queue, job.id, name, grouping.is_ordered(job.group), left)
    answer = await operation.ask(Listen(listener))
    if answer.event:
        return await operation.save(answer.event)
    if deadline is None and not host.has_store:
        raise Misuse(
            f"{operation.label} would never end, because the sync connection cannot wait. Emit "
            "the event first, or use FakeQueue or a worker."
        )
    if left == 0 and deadline is not None:
        if answer.undelivered_since > deadline:
            return await operation.save(Saved("timeout", name))
        deadline = host.now() + _UNTIL_DELIVERED
    return await operation.wait(Awaited("event", name, deadline))


def _seconds_left(operation: Operation, saved: Saved) -> float | None:
    """Return the seconds until the saved deadline, or None if there is no deadline.

    On the sync connection, every wait that has a deadline is over at once.
    """
    if saved.deadline is None:
        return None
    left = saved.deadline - operation.run.host.now()
    return left if left > _ROUNDING and operation.run.host.has_store else 0


def _deadline(operation: Operation, length: Duration | datetime) -> float:
    try:
        if isinstance(length, datetime):
            return options.moment(length)
        return operation.run.host.now() + options.seconds(length)
    except ValueError as rule:
        raise Misuse(f"{operation.label}: {length!r:.100} {rule}.") from None

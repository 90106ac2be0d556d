"""Stores Celery's messages as jobs."""

import time
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any

from celery.utils.time import maybe_iso8601

from queuekit.celery import internals, messages, signatures
from queuekit.contracts import Reserved, Settlement, retry, system
from queuekit.contracts.spec import Headers, Target, read_headers
from queuekit.dispatch.call import Call, Route
from queuekit.errors import ConnectionFailed, OutcomeUnknown
from queuekit.ids import derived_id, new_id
from queuekit.jobs import options
from queuekit.jobs.handler import handlers
from queuekit.jobs.running import current_connection
from queuekit.lifecycle import once
from queuekit.settings.connections import Connection, configuration
from queuekit.transactions import joining

_HOUR, _OUTAGE_PAUSE = 3600.0, 0.5


@dataclass
class Sender:
    """A job for which Celery is working, and may send a retry or what follows from the task."""

    job: Reserved
    task_id: str = ""
    may_repeat: bool = False
    """Whether the job runs again after a crash, and so would send the same messages again."""
    chord: tuple[str, str] | None = None
    """The ids of its chord's group and callback."""
    sends_only_for_celery: bool = False
    has_sent_successor: bool = False
    """Whether it has sent a retry or a replacement, which has taken over the task's id."""
    sent: int = 0
    """How many messages have been stored for it."""

    def marker_for(self, task_id: str, name: str, group: object) -> str | None:
        """The id of a marker that keeps a rerun from storing this message again, if it needs one.

        A rerun that builds a group afresh gives it another id, and must send all its members.
        """
        if task_id == self.task_id and not self.has_sent_successor:
            return self.successor_marker
        if self.chord and task_id == self.chord[1]:  # Any member's recovery may send it.
            return derived_id("chord", *self.chord)
        return self._marker(self.sent, name, str(group)) if self.may_repeat else None

    @property
    def successor_marker(self) -> str:
        return self._marker("handed on")

    def _marker(self, *parts: object) -> str:
        """A run that repeats a crashed one has the same markers, and any other has its own."""
        past = retry.past_attempts(self.job.attempts)
        ended = [each.number for each in past if each.outcome in ("failed", "released")]
        return derived_id(self.job.id, ended[-1:], *parts)


sender: ContextVar[Sender | None] = ContextVar("queuekit.celery.sender", default=None)


def publish(message: dict[str, Any], queues: Sequence[str], priority: int) -> None:
    """Store a message as a job in each of the queues.

    Celery's own messages join no transaction, because a rollback must not drop a retry.
    """
    headers, current = message["headers"], sender.get()
    name, task_id = headers["task"], str(headers["id"])
    own = (
        current
        if current and (current.sends_only_for_celery or internals.is_own_publish())
        else None
    )
    connection_name = current_connection() if own else None
    connection = configuration().connection(connection_name)
    payload, secrets = messages.pack(message, connection.max_payload)
    if own and task_id == own.task_id:
        secrets = tuple(dict.fromkeys(secrets + read_headers(own.job.headers).secrets))
    if connection.kind in ("sync", "stand-in"):
        _run_here(name)
    job_headers = _job_headers(headers, task_id, secrets)
    for queue in queues:
        _check_names(name, queue)
        at = _timestamp(headers.get("eta"))
        target = Target(name, queue, connection_name, priority, at=at, headers=job_headers)
        if own and _can_write_now(connection):
            marker = own.marker_for(task_id, name, messages.group_of(headers))
            _store_once(connection, target, payload, marker)
            own.sent += 1
        else:
            Call(Route(target, after_commit=not own), payload).dispatch()
    messages.forget_body()
    if own and task_id == own.task_id:
        own.has_sent_successor = True


def _job_headers(headers: dict[str, Any], task_id: str, secrets: tuple[str, ...]) -> str:
    limits = zip(("timeout", "soft_timeout"), headers.get("timelimit") or (), strict=False)
    given: dict[str, Any] = {name: float(seconds) for name, seconds in limits if seconds}
    expires_at = _timestamp(headers.get("expires"))
    return Headers(task_id=task_id, secrets=secrets, expires_at=expires_at, **given).encode()


def _timestamp(text: str | None) -> float | None:
    """A time without a zone is in the application's, as it is for Celery's worker."""
    if not text:
        return None
    moment: datetime = maybe_iso8601(text)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=next((a.timezone for a in signatures.apps()), None))
    return moment.timestamp()


@lru_cache(maxsize=4096)
def _check_names(name: str, queue: str) -> None:
    options.check({"name": name, "queue": queue}, options.JobOptions, f"The task {name!r:.100}")


def _can_write_now(connection: Connection) -> bool:
    """On SQLite, the task's own transaction may hold the lock. A dispatch knows how to wait."""
    is_locked = joining.resolvers and joining.locking(connection, joining.open_here())
    return connection.kind != "sync" and not is_locked


def _store_once(connection: Connection, target: Target, payload: bytes, marker: str | None) -> None:
    """Keep trying through an outage, which would otherwise fail a task that has succeeded."""
    job = target.envelope(new_id(), payload)
    kept = once.marker(marker, once.DAY) if marker else once.marker(once.push_id(job.id), _HOUR)
    while True:
        try:
            connection.backend.settle(Settlement(job.queue, jobs=[job], results=[kept]))
            return
        except (ConnectionFailed, OutcomeUnknown):
            if not system.is_runner:
                raise
            time.sleep(_OUTAGE_PAUSE)


def _run_here(name: str) -> None:
    """Register the tasks as handlers, because `sync` and `FakeQueue` run jobs in this process."""
    if name not in handlers and not system.is_runner:
        from queuekit.celery import tasks

        if (task := signatures.find_task(name)) is not None:
            tasks.register(task.app)

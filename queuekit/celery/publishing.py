"""Stores Celery's messages as jobs."""

import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, TypeVar

from celery.utils.time import maybe_iso8601

from queuekit.celery import chords, internals, messages, signatures
from queuekit.contracts import Backend, Envelope, Reserved, Result, Settlement, retry, system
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
T = TypeVar("T")


@dataclass
class Sender:
    """A job for which Celery is working, and may send a retry or what follows from the task."""

    job: Reserved
    task_id: str = ""
    may_repeat: bool = False
    """Whether the job runs again after a crash, and so would send the same messages again."""
    is_recovering: bool = False
    """Whether an earlier run of the job was cut off, or has ended without Celery's knowledge."""
    chord: tuple[str, str] | None = None
    """The ids of its chord's group and callback."""
    sends_only_for_celery: bool = False
    has_sent_successor: bool = False
    """Whether it has sent a retry or a replacement, which has taken over the task's id."""
    sent: int = 0
    """How many messages have been stored for it."""

    def markers_for(
        self, store: Backend, job: Envelope, headers: dict[str, Any]
    ) -> list[Result] | None:
        """What keeps a repeat from storing this message again, or None if it is known to be one.

        A rerun that builds a group afresh gives it another id, and must send all its members.
        """
        task_id = str(headers["id"])
        if task_id == self.task_id and not self.has_sent_successor:
            return [once.marker(self.successor_marker, once.DAY)]
        if self.chord and task_id == self.chord[1]:
            return chords.markers(store, job.queue, self.chord, self.job.id, self.is_recovering)
        if self.may_repeat:
            id = self._marker(self.sent, headers["task"], str(messages.group_of(headers)))
            return [once.marker(id, once.DAY)]
        return [once.marker(once.push_id(job.id), _HOUR)]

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
            _store_once(connection.backend, target.envelope(new_id(), payload), own, headers)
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


def _store_once(store: Backend, job: Envelope, own: Sender, headers: dict[str, Any]) -> None:
    if markers := _through_outage(partial(own.markers_for, store, job, headers)):
        _through_outage(partial(store.settle, Settlement(job.queue, jobs=[job], results=markers)))


def _through_outage(call: Callable[[], T]) -> T:
    """Keep trying, because an outage would otherwise fail a task that has succeeded."""
    while True:
        try:
            return call()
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

"""Lets threads that dispatch to a database at the same time share one commit.

One thread pushes, and those that come meanwhile wait. The next to go takes all their jobs along.
"""

import threading

from queuekit.contracts import Envelope
from queuekit.contracts.system import register_at_fork
from queuekit.dispatch.pushing import push_all, push_together
from queuekit.errors import OutcomeUnknown, QueueError
from queuekit.settings.connections import Connection

_INTERRUPTED = OutcomeUnknown(
    "The thread that was storing this job with its own was interrupted, so the job may or may not "
    "be stored. The error's resend() is safe."
)


class _Request:
    __slots__ = ("error", "is_answered", "jobs", "signal", "thread")

    def __init__(self, jobs: list[Envelope]) -> None:
        self.jobs = jobs
        self.thread = threading.get_ident()
        self.error: Exception | None = _INTERRUPTED
        self.is_answered = False
        self.signal = threading.Lock()
        """It is released when the request has been answered, or is next to push."""
        self.signal.acquire()


class _Waiters:
    """The first request is that of the thread which is pushing, or is about to."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._requests: list[_Request] = []

    def push(self, connection: Connection, jobs: list[Envelope]) -> Exception | None:
        own, taken = _Request(jobs), list[_Request]()
        if self._requests and any(each.thread == own.thread for each in self._requests):
            return push_all(connection, jobs)  # A signal's handler has interrupted a dispatch.
        try:
            with self._lock:
                self._requests.append(own)
                is_first = len(self._requests) == 1
            if is_first or (own.signal.acquire() and not own.is_answered):
                with self._lock:
                    taken = self._requests.copy()
                if len(taken) == 1:
                    return push_all(connection, jobs)
                errors = push_together(connection, [each.jobs for each in taken])
                for each, error in zip(taken, errors, strict=True):
                    if error and not isinstance(error, QueueError):
                        raise error  # It may be meant for this thread alone, as a time limit is.
                    each.error = error
            return own.error
        finally:
            if not own.is_answered:
                self._remove(taken or [own])

    def _remove(self, ended: list[_Request]) -> None:
        with self._lock:
            before = self._requests
            for each in ended:
                each.is_answered = True
            self._requests = [each for each in before if not each.is_answered]
            following = self._requests[:1] if before and before[0].is_answered else []
        for each in (*ended[1:], *following):
            each.signal.release()


_waiters: dict[Connection, _Waiters] = {}
register_at_fork(after_in_child=_waiters.clear)


def push(connection: Connection, jobs: list[Envelope]) -> Exception | None:
    """As `push_all`."""
    if connection.kind != "database" or len(jobs) != 1 or not _never_waits(jobs[0]):
        return push_all(connection, jobs)
    waiters = _waiters.get(connection) or _waiters.setdefault(connection, _Waiters())
    return waiters.push(connection, jobs)


def _never_waits(job: Envelope) -> bool:
    """A key or a group may be locked by a transaction of one of the threads that would wait."""
    return type(job) is Envelope and not (job.key or job.group)

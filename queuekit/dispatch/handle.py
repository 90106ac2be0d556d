"""What a dispatch returns."""

import re
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Generic, NamedTuple, Protocol, TypeVar
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from queuekit.contracts import Backend, Envelope, StoredJob
from queuekit.contracts.retry import read_notes
from queuekit.contracts.spec import read_headers
from queuekit.dispatch import inline, outbox_cancelling
from queuekit.dispatch.info import JobInfo, info_of, stored_info
from queuekit.dispatch.outbox_rows import OUTBOX, state_of
from queuekit.errors import ConnectionFailed, InvalidJob, JobFailed, OutcomeUnknown, QueueError
from queuekit.history.reading import HistoryReader
from queuekit.jobs import options
from queuekit.jobs.handler import handlers
from queuekit.lifecycle import cancelling, results, retrying
from queuekit.lifecycle.results import Kept
from queuekit.lifecycle.settler import Settler
from queuekit.lifecycle.status import Sighting, Status, look_up, or_finished
from queuekit.settings.connections import Connection, configuration
from queuekit.transactions import callers

R = TypeVar("R", covariant=True)

_LOOK_FOR_JOB_EVERY = 1.0


class Progress(NamedTuple):
    done: float
    total: float | None


class Handle(Struct, Generic[R], gc=False):
    """Names a dispatched job."""

    id: str
    queue: str
    connection: str
    name: str = ""
    keeps_result: bool | None = False
    """None if this process lacks the job's code, and so cannot tell."""
    duplicate: bool | None = False
    """Whether a job with the same key was already stored. `id` is then that job's. This is None
    until the store has answered."""

    def status(self) -> Status:
        """A job is `unknown` once neither the history nor a kept result has it."""
        return self._sighting().status

    def info(self) -> JobInfo | None:
        """Its state, arguments, attempts and result. None if its status is `unknown`."""
        # The outbox comes first, because a job can move from there to its store, and not back.
        row, history = in_outbox(self.connection, self.id), HistoryReader(self._store)
        info = info_of(self._store, self.id, history) or (stored_info(row) if row else None)
        if not info:
            history.log_damage()
        return info

    def progress(self) -> Progress | None:
        """What the running job last reported."""
        job = look_up(self._store, self.id).job
        progress = read_notes(job.attempts).progress if job and job.state == "running" else None
        return Progress(*progress) if progress else None

    def cancel(self, *, terminate: bool = False) -> bool:
        """Keep it from starting, or tell it if it has. False if it had ended already.

        With `terminate`, a handler that is running is stopped at once.
        """
        in_store = partial(cancelling.cancel_ids, Settler(self._store), [self.id])
        return cancel_everywhere(self, in_store, terminate=terminate)

    def retry(self, *, from_start: bool = False) -> bool:
        """Make a failed job ready, with all its attempts to come.

        False if it is not failed, or has to stay so because another job holds its unique key.
        A durable job goes on after its saved steps, unless it is to run `from_start`.
        """
        found = self._store.find([self.id], small=True)
        return bool(retrying.retry(self._store, found, from_start=from_start))

    def run_now(self) -> bool:
        """Make a delayed job ready. False if it is not delayed."""
        return bool(retrying.run_now(self._store, self._store.find([self.id], small=True)))

    def result(self, timeout: options.Duration | None = None) -> R:
        """Wait for the return value. Raises `JobFailed`, or `TimeoutError` if the time runs out."""
        steps = self._await_result(timeout)
        while not (step := next(steps)).over:
            time.sleep(step.value)
        return step.value  # type: ignore[no-any-return]

    async def aresult(self, timeout: options.Duration | None = None) -> R:
        """`result` without blocking the event loop."""
        import asyncio

        steps = self._await_result(timeout)
        while not (step := await asyncio.to_thread(next, steps)).over:
            await asyncio.sleep(step.value)
        return step.value  # type: ignore[no-any-return]

    @property
    def _store(self) -> Backend:
        return store_of(self.connection)

    def _sighting(self) -> Sighting:
        if (seen := look_up(self._store, self.id)).status != "unknown":
            return seen
        row = in_outbox(self.connection, self.id)
        # The store is asked again, because the job may just have arrived. A row can also outlast
        # its job, so the store's answer comes first.
        seen = or_finished(self._store, self.id, look_up(self._store, self.id))
        if row and seen.status == "unknown":
            return Sighting(replace(row, state=state_of(row)), None)
        return seen

    def _await_result(self, timeout: options.Duration | None) -> Generator["_Step", None, None]:
        """Polls, and pauses for a twentieth of the time waited so far, but for 2 to 50 ms."""
        if self.keeps_result is False:
            raise InvalidJob(
                f"{self.name or 'The job'} keeps no result. Give its @job the option keep_result, "
                "in seconds."
            )
        try:
            patience = float("inf") if timeout is None else options.seconds(timeout)
        except ValueError as rule:
            raise InvalidJob(f"timeout={timeout!r} {rule}.") from None
        if any(job.id == self.id for job in callers.held_jobs()):
            raise QueueError(
                f"{self.name} {self.id} is held until its transaction commits, and the code that "
                "waits for its result is inside that transaction. Commit first, or dispatch it "
                "with .options(after_commit=False)."
            )
        began = looked = time.monotonic()
        while True:
            result, now = results.read(self._store, self.id), time.monotonic()
            if result and result.state == "succeeded":
                yield _Step(True, self._value(result))
            if result or now - looked >= _LOOK_FOR_JOB_EVERY or now - began >= patience:
                looked = now
                self._raise_if_hopeless()
            if now - began >= patience:
                raise TimeoutError(f"{self.name} {self.id} has no result after {patience:g} s.")
            pause = min(max((now - began) / 20, 0.002), 0.05)
            yield _Step(False, min(pause, began + patience - now))

    def _raise_if_hopeless(self) -> None:
        seen = self._sighting()
        if (status := seen.status) == "failed":
            error = retrying.error_of(seen.job) if seen.job else ""
            error = error or (seen.result.value.note if seen.result else "")
            raise JobFailed(f"{self.name} {self.id} failed: {error}")
        if status == "cancelled":
            raise JobFailed(f"{self.name} {self.id} was cancelled.")
        if status == "expired":
            raise JobFailed(f"{self.name} {self.id} expired before it could start.")
        if seen.job and retrying.uncommitted_starts(self._store, [seen.job]):
            raise JobFailed(f"{self.name} {self.id} cannot start: {retrying.UNCOMMITTED}")
        self._raise_if_held_up()
        if seen.record:
            raise QueueError(
                f"{self.name} {self.id} has succeeded, but its result is not stored. Its "
                "keep_result is over or was never set, or the result was pruned."
            )
        if status == "unknown":
            raise QueueError(
                f"{self.name} {self.id} is not stored, and neither is its result. Its transaction "
                "has not committed, it was removed, or its keep_result is over or was never set."
            )

    def _raise_if_held_up(self) -> None:
        """Does nothing here. The step of a chain raises if an earlier step cannot succeed."""

    def _value(self, result: Kept) -> Any:
        json, note = result.value
        if not json:
            raise JobFailed(f"{result.name} {self.id} succeeded, but {note}.")
        handler = handlers.get(result.name)
        return handler.returned.decode(json, note) if handler else msgspec.json.decode(json)


class _Step(NamedTuple):
    over: bool
    value: Any
    """The result, or else the seconds to wait."""


class KeyedHandle(Handle[R], gc=True, weakref=True):
    duplicate: bool | None = None


unanswered: WeakValueDictionary[str, KeyedHandle[Any]] = WeakValueDictionary()
"""The handles of jobs with a key, until a push has told whether they are duplicates."""


def answer(jobs: Sequence[Envelope], duplicates: Mapping[str, str]) -> None:
    """Tell each of these jobs' handles whether it is a duplicate, and if so of which job."""
    for job in jobs:
        if job.key and (handle := unanswered.pop(job.id, None)):
            handle.id, handle.duplicate = duplicates.get(job.id, job.id), job.id in duplicates


def store_of(connection: str | None) -> Backend:
    found = configuration().connection(connection)
    return inline.store() if found.kind == "sync" else found.backend


def in_outbox(connection: str, id: str) -> StoredJob | None:
    """The outbox row in which a job waits to be carried to its store."""
    return next((row for _, row in _outbox_rows(connection, id, [])), None)


class _Named(Protocol):
    id: str
    connection: str

    def status(self) -> Status: ...


def cancel_everywhere(handle: _Named, in_store: Callable[..., object], *, terminate: bool) -> bool:
    """Cancel a job or a batch in the outbox, and then with `in_store`. Say whether either had it.

    The outbox comes first, because a job can move from there to its store, and not back.
    """
    unreachable: list[QueueError] = []
    rows = list(_outbox_rows(handle.connection, handle.id, unreachable))
    in_transit = [outbox_cancelling.cancel(*each, terminate=terminate) for each in rows]
    if in_store(terminate=terminate) or any(in_transit):
        return True
    if unreachable and handle.status() == "unknown":
        raise ConnectionFailed(
            f"{handle.id} is not in its store, and may be in an outbox that does not answer, so it "
            f"is not cancelled. Try again. {unreachable[0]}"
        )
    return False


def _outbox_rows(
    connection: str, id: str, unreachable: list[QueueError]
) -> Iterator[tuple[Connection, StoredJob]]:
    """Yield each outbox row that has this id, with its connection.

    If an outbox is down, its error is appended to `unreachable`. One that is set up wrongly cannot
    have rows, so its error is ignored.
    """
    if configuration().connection(connection).kind == "sync":
        return
    for source in configuration().outboxes(connection):
        try:
            rows = source.backend.find([id])
        except QueueError as error:
            unreachable += [error] if isinstance(error, ConnectionFailed | OutcomeUnknown) else []
        else:
            yield from ((source, row) for row in rows if row.queue.startswith(OUTBOX))


def find(id: str, *, connection: str | None = None) -> Handle[Any]:
    """The handle of a job by its id. If there is no such job, its status is `unknown`."""
    id = tidy_id(id)
    name, store = configuration().connection(connection).name, store_of(connection)
    seen = or_finished(store, id, look_up(store, id))
    if not (known := seen.job or seen.result or seen.record):
        return Handle(id, "", name, "The job", None)
    handler = handlers.get(known.name)
    declared = bool(handler.spec.keep_result) if handler else None
    kept = bool(seen.result or (seen.job and read_headers(seen.job.headers).keep))
    return Handle(id, known.queue, name, known.name, kept or declared)


def tidy_id(id: object) -> str:
    text = str(id).strip()
    if not re.fullmatch("[A-Za-z0-9]{1,64}", text):
        raise InvalidJob(f"{text[:70]!r} is not an id. Pass the `id` of what dispatch returned.")
    return text.lower() if len(text) == 32 else text

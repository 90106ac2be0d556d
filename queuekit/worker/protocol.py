"""The messages between a supervisor and a runner. Starts and successes go by the board instead."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from msgspec import Struct

from queuekit.contracts import Attempts, Outcome, Reserved, Wait
from queuekit.contracts.retry import Rules
from queuekit.contracts.spec import JobSpec
from queuekit.execution.run_result import Ending
from queuekit.lifecycle.durable.requests import Answer, Question
from queuekit.lifecycle.results import Value
from queuekit.worker.options import Options


class Message(Struct, tag=True, array_like=True):
    pass


class Start(Message):
    options: Options
    is_first: bool
    """Whether this is the first runner that its worker has started."""


class RunJobs(Message):
    """Jobs for consecutive slots of the board."""

    slot: int
    jobs: list[Reserved]


class Cancel(Message):
    """Cancel an async handler, and count that as this error."""

    id: str
    error: str


class Interrupt(Message):
    """Raise `SoftTimeout` with this message in a handler, unless that has been done already."""

    id: str
    message: str


class CancelledJobs(Message):
    """The ids of all the runner's running jobs that users have cancelled."""

    ids: set[str]


class Announce(Message):
    """Tell the application what became of a job whose runner died."""

    outcome: Outcome


class Answered(Message):
    """Each answer comes with the number of its question."""

    answers: list[tuple[int, Answer]]


class Stop(Message):
    pass


class Loading(Message):
    """The runner is not ready yet, and this is its main thread's stack."""

    stack: str


class Ready(Message):
    """The application has loaded. This carries all that the supervisor needs to know of it."""

    settings: dict[bytes, bytes]
    rules: Rules
    specs: dict[str, JobSpec]
    modules: list[str]
    missed_sentry: str
    """A file that would have started Sentry, had the runner imported it."""
    runner_jobs: int = 0
    """The application's own default for `--runner-jobs`, if it has one."""


class LoadFailed(Message):
    """The application does not load."""

    error: str


class Announced(Message):
    """The application has been told about this job."""

    id: str


class NeedsReplacing(Message):
    """The runner starts no more jobs, for this reason, and must be replaced."""

    reason: str


class Idle(Message):
    """The runner has room for another job, so the supervisor should read the board now."""


class Report(Message):
    """A run has not succeeded. These are the fields of its `Outcome`, without the job."""

    slot: int
    ending: Ending
    action: Literal["release", "fail", "keep", "replace", "wait"]
    attempts: Attempts | None
    delay: float | None
    failure: bool
    wait: Wait | None


class Returned(Message):
    """A job has succeeded, with a value that is needed and does not fit on the board."""

    slot: int
    value: Value


class Expired(Message):
    """A job has not run, because the time by which it had to start has passed."""

    slot: int


class Requeued(Message):
    """A job came without the key or group that it must have before it runs."""

    slot: int
    key: str
    group: str


class Asked(Message):
    """Durable handlers need the store. Each question comes with a number."""

    questions: list[tuple[int, Question]]


class Progressed(Message):
    id: str
    done: float
    total: float | None


ToRunner = Start | RunJobs | Cancel | Interrupt | CancelledJobs | Announce | Answered | Stop
ToSupervisor = (
    Loading
    | Ready
    | LoadFailed
    | Announced
    | NeedsReplacing
    | Idle
    | Report
    | Returned
    | Expired
    | Requeued
    | Progressed
    | Asked
)

_encode = msgspec.msgpack.Encoder().encode


def frame(message: Message) -> bytes:
    body = _encode(message)
    return len(body).to_bytes(4) + body


class Unframer:
    """Turns a stream's bytes back into messages."""

    def __init__(self, messages: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(messages).decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[Any]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= 4 and len(buffer) >= (end := 4 + int.from_bytes(buffer[:4])):
            message = self._decode(buffer[4:end])
            del buffer[:end]
            yield message

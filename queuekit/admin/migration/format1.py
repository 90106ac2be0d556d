"""What format 1 stores, as far as it differs from format 2.

A job carries the later steps of its chain in its headers, and they are stored one at a time. A
batch is announced by an *opening*, a job that follows its members. A worker turns that into
records: the batch's counts, its plan, its added parts, and a byte for each member's state.
"""

import base64
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, Union

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from queuekit.contracts import Envelope
from queuekit.contracts.queues import OLD_WORKFLOW_QUEUE
from queuekit.contracts.workflow import Span
from queuekit.lifecycle.batch_state import Callback
from queuekit.lifecycle.results import EndState

OPENINGS = OLD_WORKFLOW_QUEUE

COUNTS, PLAN, MEMBER_STATES, PARTS = "batch", "plan", "fates", "parts:"
"""The kinds of a batch's records. The last is followed by the batch's id."""
STATES_A_PAGE = 1024

RESULT, REMOVAL, TASK = "result", "removal", "task"
HAS_RUN = "once"
"""The kind of the records which say that a job has ended, and that all that follows is done."""
COMMAND, CANCEL = "signal", "cancel:"
"""The kind of the record that cancels a job or a batch, and what precedes the id in its key."""

DAMAGE = (ValueError, zlib.error, msgspec.DecodeError)


class Member(Struct, array_like=True, frozen=True):
    batch: str
    index: int
    part: str = ""


class Headers(Struct, omit_defaults=True, frozen=True):
    """Only the headers that format 2 does not have."""

    once: bool = False
    member: Member | None = None
    within: tuple[str, ...] = ()
    """The batches around that of `member`."""
    about: str = ""
    """The batch whose callback it is."""
    rest: str = ""
    """The later steps, packed."""


class Step(Struct, tag=0, array_like=True):
    job: Envelope


class Chain(Struct, tag=1, array_like=True):
    steps: list["Node"]


class Batch(Struct, tag=2, array_like=True):
    id: str
    members: list["Node"]
    callbacks: dict[Callback, "Node"]
    allow_failures: bool


Node = Union[Step, Chain, Batch]  # noqa: UP007


class Place(Struct, array_like=True, frozen=True):
    """What surrounds a job or a batch. The fields mean what they do in `Headers`."""

    rest: Sequence[Node] = ()
    member: Member | None = None
    within: tuple[str, ...] = ()
    about: str = ""

    @property
    def batches(self) -> tuple[str, ...]:
        return (*self.within, self.member.batch) if self.member else self.within


class Plan(Struct, array_like=True):
    callbacks: dict[Callback, Node]
    place: Place


class Opening(Struct, array_like=True):
    """One without a plan brings the `jobs` of a part that a member has added."""

    batch: str
    part: str
    size: int
    allow_failures: bool = False
    plan: Plan | None = None
    jobs: Sequence[Envelope] = ()


class Counts(Struct):
    size: int | None = None
    """How many members it began with. None until a worker has read its opening."""
    added: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    allow_failures: bool = False
    stopped: bool = False
    """Whether it was cancelled as a whole."""
    sent: list[str] = []
    """As `State.done` in format 2."""
    closed: bool = False


class Result(Struct, array_like=True):
    name: str
    queue: str
    state: EndState
    value: bytes = b""
    error: str = ""
    kept_for: float = 0


class Task(Struct):
    """What the runs of a Django task have noted."""

    enqueued: list[Any]
    args: list[Any]
    kwargs: dict[str, Any]
    started_at: float | None = None
    last_attempted_at: float | None = None
    ended_at: float | None = None
    """Of the last run. None if that was killed."""
    worker_ids: list[str] = []
    errors: list[tuple[str, str]] = []
    """The path of each exception's class, and its traceback."""


class Removed(Struct):
    """A job that a cancellation was about to delete. A removal's record holds a list of these."""

    id: str
    headers: dict[str, Any]
    result: Result


_NONE = Headers()
_decode_headers = msgspec.json.Decoder(Headers).decode


def read_headers(text: str) -> Headers | None:
    """None if the job needs no change. Damaged headers are for a worker to report."""
    try:
        headers = _decode_headers(text) if text else _NONE
    except msgspec.DecodeError:
        return None
    return None if headers == _NONE else headers


def read_rest(packed: str) -> list[Node]:
    if not packed:
        return []
    return msgspec.msgpack.decode(zlib.decompress(base64.b64decode(packed)), type=list[Node])


def first_jobs(part: str, size: int) -> Span:
    """The ids with which a part's members begin. The id of a batch's first part is its own."""
    return Span(f"{part[:24]}00000001", size)


def part_size(part: str) -> int:
    """The id of an added part ends in its size."""
    return int(part[24:], 16)


def starting_with(node: Node) -> Iterator[Step | Batch]:
    """The jobs and batches that are stored when the node has its turn."""
    if isinstance(node, Chain):
        yield from starting_with(node.steps[0])
        return
    yield node
    for member in node.members if isinstance(node, Batch) else ():
        yield from starting_with(member)


def launch(node: Node, place: Place) -> list[Envelope]:
    """The jobs that a worker of format 1 pushes when the node has its turn."""
    if isinstance(node, Chain):
        return launch(node.steps[0], replace(place, rest=[*node.steps[1:], *place.rest]))
    if isinstance(node, Batch):
        jobs = [
            job
            for index, member in enumerate(node.members)
            for job in launch(member, Place((), Member(node.id, index), place.batches))
        ]
        plan = Plan(node.callbacks, place)
        opening = Opening(node.id, node.id, len(node.members), node.allow_failures, plan)
        return [*jobs, Envelope(node.id, OPENINGS, "batch", msgspec.msgpack.encode(opening))]
    rest = base64.b64encode(zlib.compress(msgspec.msgpack.encode(place.rest))).decode()
    own = Headers(True, place.member, place.within, place.about, rest if place.rest else "")
    headers = msgspec.json.decode(node.job.headers or "{}") | asdict(own)
    return [replace(node.job, headers=msgspec.json.encode(headers).decode())]

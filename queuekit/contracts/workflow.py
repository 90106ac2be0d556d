"""Chains and batches as plain data, and the jobs that start one.

A workflow is dispatched as ordinary envelopes, so transactions, the outbox and failover need not
know of it. A job carries the rest of its chain in its headers. A batch's members are followed by
one job of the internal queue, which tells a worker the batch's size and callbacks.
"""

import base64
import time
import zlib
from collections.abc import Sequence
from typing import Union

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from queuekit.contracts.job import Envelope
from queuekit.contracts.spec import Member, read_headers

WORKFLOW_QUEUE = "@workflow"


class Step(Struct, tag=0, array_like=True):
    job: Envelope


class Series(Struct, tag=1, array_like=True):
    steps: list["Node"]


class Fan(Struct, tag=2, array_like=True):
    id: str
    members: list["Node"]
    callbacks: dict[str, "Node"]
    """Under `then`, `catch` and `finally`."""
    allow_failures: bool


Node = Union[Step, Series, Fan]  # noqa: UP007


class Setting(Struct, array_like=True, frozen=True):
    """What surrounds a node."""

    rest: Sequence[Node] = ()
    member: Member | None = None
    within: tuple[str, ...] = ()
    about: str = ""

    @property
    def outer(self) -> tuple[str, ...]:
        """The batches that hold it, the outermost first."""
        return (*self.within, self.member.batch) if self.member else self.within


class Plan(Struct, array_like=True):
    """What follows from a batch."""

    callbacks: dict[str, Node]
    setting: Setting


class Opening(Struct, array_like=True):
    """Announces a part of a batch: its first members, or some that a member has added."""

    batch: str
    part: str
    size: int
    allow_failures: bool = False
    plan: Plan | None = None
    jobs: Sequence[Envelope] = ()
    """Added members travel inside, so that they are stored all or none."""

    def as_job(self) -> Envelope:
        return Envelope(self.part, WORKFLOW_QUEUE, "batch", msgspec.msgpack.encode(self))


read_opening = msgspec.msgpack.Decoder(Opening).decode
_decode_nodes = msgspec.msgpack.Decoder(list[Node]).decode


def member_id(part: str, index: int) -> str:
    """Ascending, so that members start in order, and known, so that a cancel can find them."""
    return f"{part[:24]}{index + 1:08x}"


def part_id(digest: str, size: int) -> str:
    """It tells the part's size, so no member can be counted before its whole part is."""
    return f"{digest[:24]}{size:08x}"


def part_size(part: str) -> int:
    return int(part[24:], 16)


def launch(node: Node, setting: Setting, *, once: bool = False) -> list[Envelope]:
    """`once` is for jobs that a worker pushes, since it pushes them again after a crash."""
    if isinstance(node, Series):
        first, *others = node.steps
        return launch(first, replace(setting, rest=[*others, *setting.rest]), once=once)
    if isinstance(node, Fan):
        jobs = launch_members(node.members, node.id, node.id, setting.outer, once=once)
        plan = Plan(node.callbacks, setting)
        opening = Opening(node.id, node.id, len(node.members), node.allow_failures, plan)
        return [*jobs, opening.as_job()]
    job = node.job
    headers = replace(
        read_headers(job.headers),
        once=once or bool(setting.rest),
        member=setting.member,
        within=setting.within,
        about=setting.about,
        rest=_pack(setting.rest),
    )
    at = job.at if job.at is not None and job.at > time.time() else None
    return [replace(job, headers=headers.encode(), at=at)]


def launch_members(
    nodes: Sequence[Node], batch: str, part: str, within: tuple[str, ...], *, once: bool
) -> list[Envelope]:
    part = "" if part == batch else part
    return [
        job
        for index, node in enumerate(nodes)
        for job in launch(node, Setting((), Member(batch, index, part), within), once=once)
    ]


def unpack(rest: str) -> list[Node]:
    return _decode_nodes(zlib.decompress(base64.b64decode(rest))) if rest else []


def _pack(nodes: Sequence[Node]) -> str:
    if not nodes:
        return ""
    return base64.b64encode(zlib.compress(msgspec.msgpack.encode(nodes), 1)).decode()

"""Work that follows from a write, and that the write itself cannot do.

The write stores it as a job of its side queue, so it is never lost. Any worker then does it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from queuekit.contracts import Envelope, Signal
from queuekit.contracts.queues import side_queue
from queuekit.contracts.workflow import Span
from queuekit.ids import new_id
from queuekit.lifecycle.previous import NONE
from queuekit.lifecycle.results import Value

FOLLOW_UP = "@follow-up"
"""The name of these jobs."""
LONGEST_PAUSE = 30.0
SAME_STORE = ""
"""A value for `FollowUp.connection` that means the store which holds the follow-up."""


class Recheck(NamedTuple):
    """A delayed job that is to be ready at once if its signals have this weight."""

    queue: str
    id: str
    weight: int


class FollowUp(Struct, omit_defaults=True):
    signals: Sequence[Signal] = ()
    jobs: Sequence[Envelope] = ()
    """Jobs to dispatch, all to the same queue."""
    connection: str | None = None
    """The connection to which `jobs` go. None is the default one."""
    discard: Sequence[Span] = ()
    """Steps that will never have their turn."""
    erase: Sequence[Span] = ()
    """Jobs to delete without a record, because their workflow was never stored whole."""
    start: Sequence[Span] = ()
    cancel: Sequence[Span] = ()
    """Members that their batch could not start or cancel, because they were in another store."""
    given: Value = NONE
    """The `PREVIOUS` value for the members in `start`."""
    starts: Span | None = None
    """All the jobs of the workflow which `signals` starts. They must be stored before this is."""
    queues: Sequence[str] = ()
    """The main queues of those jobs, if they travel through an outbox."""
    ends_delay: bool = False
    recheck: Recheck | None = None
    """`ends_delay` and `recheck` wake a durable job of an ordered group. See `durable.waiting`.

    With `ends_delay`, each job that gets one of `signals` also has its delay ended.
    """

    def as_job(self, queue: str, id: str = "") -> Envelope:
        return Envelope(id or new_id(), side_queue(queue), FOLLOW_UP, msgspec.msgpack.encode(self))


read_follow_up = msgspec.msgpack.Decoder(FollowUp).decode


def pause_after(tries: int) -> float:
    """Seconds until a follow-up that has already been put off so often is tried again."""
    return min(0.1 * 2.0 ** min(tries, 20), LONGEST_PAUSE)

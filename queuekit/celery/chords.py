"""Keeps the recovery from a crash from sending a chord's callback a second time.

Ids alone cannot tell a repeat, because a frozen chord has the same ones each time it is applied.
"""

import time

from msgspec import Struct, json

from queuekit.contracts import Backend, Result
from queuekit.ids import derived_id, time_of
from queuekit.lifecycle import once


class _Sent(Struct, array_like=True):
    """The last time that a chord's callback was sent."""

    at: float
    by_recovery: bool


def markers(
    store: Backend, queue: str, chord: tuple[str, str], member_id: str, is_recovering: bool
) -> list[Result] | None:
    """What to write with the callback that a member is sending, or None if it has been sent.

    Celery lets only one member send it, unless one of them is recovering. Members that try at the
    same time read the same record, so they get the same marker and only one write is made.
    """
    id = derived_id("chord", *chord)
    record = next((each.value for each in store.read_results([id], queue)), b"")
    if record:
        last = json.decode(record, type=_Sent)
        if (is_recovering or last.by_recovery) and last.at >= (time_of(member_id) or 0):
            return None
    sent = json.encode(_Sent(time.time(), is_recovering))
    return [once.marker(derived_id(id, record.decode()), once.DAY), Result(id, sent, once.DAY)]

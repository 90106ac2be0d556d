"""Keeps workflows whole while `queuekit move` has left their jobs in two stores.

Work for a job that is not stored is normally a repeat, and is dropped. But from the first job of a
workflow that moves until the old store is empty, both stores hold a record. Such work is then kept
as a follow-up, which tries again and which the next move carries over.
"""

import logging
from collections.abc import Callable, Collection

from queuekit.contracts import Attempts, Outcome, Records, Reserved
from queuekit.lifecycle.follow_ups import LONGEST_PAUSE, FollowUp, pause_after

log = logging.getLogger("queuekit")

MOVE, MOVED = "move", "@moved"
"""The kind and the key of that record. It never expires, so no work is dropped by mistake."""

ELSEWHERE = (
    "A part of its workflow may be in another store, because a move is unfinished. "
    "Run `queuekit move` again, until it leaves nothing behind."
)

MOST_TRIES = round(7 * 86400 / LONGEST_PAUSE)
"""After about a week the follow-up fails, so that someone notices. A move revives it."""


def is_unfinished(store: Records) -> bool:
    return bool(store.read_records(MOVE, [MOVED]))


def attempt(store: Records, work: Callable[[], Collection[str]]) -> Collection[str]:
    """Do work that can be repeated, and that returns the ids of the jobs that it has missed.

    Returns those ids if the jobs may be in another store, and otherwise none.
    """
    if not (missed := work()) or is_unfinished(store):
        return missed
    work()  # A move may have brought them, and have finished, just before the record was read.
    return ()


def put_off(job: Reserved, left: FollowUp) -> Outcome:
    """What becomes of a follow-up that has this much left to do for jobs in another store."""
    tries = job.attempts.count if job.attempts else 0
    attempts = Attempts(tries + 1, error=ELSEWHERE)
    if tries >= MOST_TRIES:
        log.error("The follow-up %s in %s has failed. %s", job.id, job.queue, ELSEWHERE)
        return Outcome(job, "fail", attempts)
    successor = left.as_job(job.queue, job.id)
    successor.attempts, successor.delay = attempts, pause_after(tries)
    return Outcome(job, "replace", successor=successor)

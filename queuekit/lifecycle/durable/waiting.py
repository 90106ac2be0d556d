"""The wait of a durable job in an ordered group, which must keep its slot and its place.

A store keeps those only through a delay. So such a job is stored as delayed until its deadline, and
whoever signals it also ends that delay. A signal that comes just before the delay begins is found
by a follow-up, which is stored together with the delay.
"""

from queuekit.contracts import Backend, Outcome, StoredJob, grouping
from queuekit.contracts.retry import Awaited, read_notes
from queuekit.lifecycle import previous
from queuekit.lifecycle.follow_ups import FollowUp, Recheck

FOR_EVER = 100 * 365 * 86400.0
"""The delay that stands in for a wait without a deadline."""


def keeping_order(outcome: Outcome, follow_ups: list[FollowUp]) -> Outcome:
    """Turn an ordered job's wait into a delay, and append its recheck to `follow_ups`.

    Any other outcome is returned unchanged.
    """
    job, wait = outcome.job, outcome.wait
    if not (wait and grouping.is_ordered(job.group)):
        return outcome
    follow_ups.append(FollowUp(recheck=Recheck(job.queue, job.id, wait.weight)))
    delay = FOR_EVER if wait.seconds is None else wait.seconds
    return Outcome(job, "release", outcome.attempts, delay)


def recheck(store: Backend, job: Recheck) -> None:
    signals = previous.stored_signals(store, job.queue, [job.id])
    if sum(signal.weight for signal in signals) >= job.weight:
        store.end_delay(job.queue, [job.id])


def awaited_by(job: StoredJob) -> tuple[Awaited, ...]:
    """Return what a durable job is waiting for. For any other job, this is empty."""
    is_idle = job.state in ("waiting", "delayed") and job.attempts
    return read_notes(job.attempts).awaits if is_idle else ()

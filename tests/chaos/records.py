"""Compares a job's record in the history with its runs in the ledger."""

from queuekit.contracts.workflow import BATCH
from queuekit.history.reading import FinishedJob
from tests.chaos.evidence import Evidence
from tests.chaos.ledger import FINISHED, RAISED, STARTED

_ENDS = {"returned": FINISHED, "failed": RAISED}
"""The attempts that a handler must have seen. One that was lost may never have begun."""


def check_record(evidence: Evidence, job: int, record: FinishedJob) -> str:
    """What is wrong with the record, or the empty string."""
    if record.name == BATCH:
        return ""
    is_resent = job in evidence.doubts
    if job in evidence.failed_keys and not is_resent:
        return "has a record, and is also among the failed jobs"
    if record.state != "succeeded" and b'"step"' not in record.arguments:
        return f"is {record.state}, which only a step of a workflow may be"
    if record.state == "succeeded" and not record.returned:
        return "has succeeded without a run that returned"
    if record.state == "succeeded" and record.finished > evidence.drained_at:
        return "was stuck until the failed jobs were deleted"
    runs = _runs(evidence, job)
    for attempt in record.attempts:
        if attempt.outcome in _ENDS and (attempt.number, _ENDS[attempt.outcome]) not in runs:
            return f"has no run in the ledger for attempt {attempt.number}, which {attempt.outcome}"
    # A cancelled job's last run is not counted if its worker stopped it, or was killed under it.
    counted = (record.attempts[-1].number if record.attempts else 0) + (not record.returned)
    if not is_resent and any(number > counted for number, _ in runs):
        return "has more attempts in the ledger than in its record"
    return ""


def _runs(evidence: Evidence, job: int) -> list[tuple[int, int]]:
    """Each run's attempt, and the kind of its last entry."""
    if runs := evidence.runs.get(job):
        return [(run.start.attempt, (run.end or run.start).kind) for run in runs]
    for kind in FINISHED, RAISED, STARTED:
        if evidence.has(job, kind):
            return [(1, kind)]
    return []

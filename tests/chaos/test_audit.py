"""A fault explains a repeat only if it could have caused it, however near it was."""

import pytest

from queuekit.contracts.retry import Attempt
from queuekit.history.reading import FinishedJob
from tests.chaos import ledger
from tests.chaos.audit import audit
from tests.chaos.evidence import Evidence
from tests.chaos.faults import LEASE, Fault
from tests.chaos.ledger import (
    ACCEPTED,
    ACKNOWLEDGED,
    DOUBTED,
    FINISHED,
    GRANTED,
    LAYOUT,
    RAISED,
    STARTED,
    Entry,
)

WORKER, RUNNER, OTHER, PRODUCER = 10, 11, 20, 30
IDS = {ledger.key(id): id for id in ("job", "neighbour")}
JOB, NEIGHBOUR = IDS
LATER = LEASE + 1


def mine(kind, time, job=JOB, token=1, thread=1):
    return Entry(kind, 1, thread, RUNNER, WORKER, token, job, time)


def granted(time, token=1):
    return Entry(GRANTED, pid=WORKER, worker=WORKER, value=token, time=time)


def again(time, attempt=2, job=JOB):
    kinds = STARTED, FINISHED, ACKNOWLEDGED
    return [Entry(kind, attempt, 1, OTHER + 1, OTHER, 9, job, time) for kind in kinds]


def record(*outcomes, state="succeeded", job=JOB, first=1):
    attempts = tuple(Attempt(number, outcome) for number, outcome in enumerate(outcomes, first))
    returned = "returned" in outcomes
    return FinishedJob(IDS[job], "default", "name", state, 0, returned, b'{"step":1}', attempts)


def kill(pid, time=0.5):
    return Fault("kill", time, time, killed=frozenset([pid]))


def outage(pid, start, end):
    return Fault("outage", start, end, cut_off=frozenset([pid]))


BEGUN = [granted(0), mine(STARTED, 0.1)]
ENDED = [*BEGUN, mine(FINISHED, 0.2)]
MOVED_ON = [*ENDED, mine(STARTED, 0.3, NEIGHBOUR), mine(FINISHED, 0.4, NEIGHBOUR)]
SETTLED = [*ENDED, mine(ACKNOWLEDGED, 0.3)]
RENEWED = [*BEGUN, *(granted(n * LEASE / 3) for n in range(1, 4))]
DOUBT = Entry(DOUBTED, pid=PRODUCER, value=1000, job=JOB, time=1)
BESIDE = [granted(0, 2), mine(STARTED, 0.1, NEIGHBOUR, 2, 2), *again(LATER, job=NEIGHBOUR)]

EXPLAINED = {
    "its runner was killed": ([*BEGUN, *again(1)], [kill(RUNNER)]),
    "its worker was killed": ([*MOVED_ON, *again(LATER)], [kill(WORKER)]),
    "its lease lapsed": ([*MOVED_ON, *again(LATER)], [outage(WORKER, 0.5, LATER)]),
    "two outages added up": (
        [*ENDED, *again(LATER)],
        [outage(WORKER, 0, LEASE * 0.3), outage(WORKER, LEASE * 0.5, LEASE * 0.8)],
    ),
    "it was resent": ([*SETTLED, DOUBT, *again(2, attempt=1)], [outage(PRODUCER, 0, 1)]),
}
UNEXPLAINED = {
    "no fault": ([*ENDED, *again(LATER)], []),
    "another runner was killed": ([*BEGUN, *again(1)], [kill(RUNNER + 1)]),
    "its runner had moved on": ([*MOVED_ON, *again(1)], [kill(RUNNER)]),
    "it was acknowledged": ([*SETTLED, *again(LATER)], [kill(WORKER), outage(WORKER, 0, LATER)]),
    "the kill came too late": ([*BEGUN, *again(1)], [kill(WORKER, 2), kill(RUNNER, 2)]),
    "its lease had been dropped": ([*ENDED, *again(LATER + 1)], [kill(WORKER, LATER)]),
    "the attempt did not rise": ([*BEGUN, *again(1, attempt=1)], [kill(WORKER)]),
    "another worker was cut off": ([*ENDED, *again(LATER)], [outage(OTHER, 0, LATER)]),
    "the outage was short": ([*ENDED, *again(LATER)], [outage(WORKER, 0, LEASE * 0.4)] * 2),
    "its lease was still good": ([*ENDED, *again(LEASE - 0.5)], [outage(WORKER, 0, LATER)]),
    "its lease was renewed": ([*RENEWED, *again(LATER)], [outage(WORKER, 0, LATER)]),
    "the resend had no fault": ([*SETTLED, DOUBT, *again(2, 1)], [outage(PRODUCER, 1.5, 2)]),
    "a failure was not counted": ([*BEGUN, mine(RAISED, 0.2), *again(1, attempt=1)], []),
}


@pytest.fixture
def judge(tmp_path):
    def judge(entries, faults, history=None):
        """Without `history`, each job has the record of its last run that finished."""
        (tmp_path / "ledger").write_bytes(b"".join(LAYOUT.pack(*entry) for entry in entries))
        if history is None:
            last = {entry.job: entry.attempt for entry in entries if entry.kind == FINISHED}
            history = [record("returned", job=job, first=number) for job, number in last.items()]
        return audit(Evidence(tmp_path / "ledger", []), faults, history)

    return judge


@pytest.mark.parametrize("case", EXPLAINED)
def test_explained(judge, case):
    verdict = judge(*EXPLAINED[case])
    assert (verdict.duplicates, verdict.problems) == ({EXPLAINED[case][1][0].kind: 1}, [])


@pytest.mark.parametrize("case", UNEXPLAINED)
def test_unexplained(judge, case):
    verdict = judge(*UNEXPLAINED[case])
    assert (verdict.duplicates, verdict.unexplained) == ({}, 1)
    assert sum("No fault explains" in problem for problem in verdict.problems) == 1


def test_a_lease_that_lapsed_without_a_fault_is_named_and_not_excused(judge):
    (stalled,) = judge([*ENDED, *again(LATER)], []).problems
    (early,) = judge([*ENDED, *again(1)], []).problems
    assert "a lease lapsed" in stalled
    assert "a lease lapsed" not in early


def test_a_job_is_interrupted_with_a_neighbour_whose_lease_lapsed(judge):
    entries = [*RENEWED, *BESIDE, *again(LATER, attempt=1)]
    assert judge(entries, [outage(WORKER, 0, LATER)]).duplicates == {"outage": 2}
    assert judge(entries, []).unexplained == 2


def test_one_kill_explains_one_repeat(judge):
    verdict = judge([*BEGUN, *again(1), *again(2, attempt=3)], [kill(RUNNER)])
    assert (verdict.duplicates, verdict.unexplained) == ({"kill": 1}, 1)


def test_a_retry_is_no_duplicate(judge):
    verdict = judge([*BEGUN, mine(RAISED, 0.2), *again(1)], [])
    assert (verdict.retries, verdict.duplicates, verdict.problems) == (1, {}, [])


@pytest.mark.parametrize("entries", [[Entry(ACCEPTED, job=JOB)], BEGUN, [*BEGUN, mine(RAISED, 1)]])
def test_a_job_that_neither_finished_nor_was_failed_is_lost(judge, entries):
    assert judge(entries, [kill(RUNNER)]).lost == 1


RETRIED = [*BEGUN, mine(RAISED, 0.2), *again(1)]
WRONG_HISTORIES = {
    "left no record": (SETTLED, []),
    "it has 2 records": (SETTLED, [record("returned")] * 2),
    "it has 2 acknowledgements": ([*SETTLED, mine(ACKNOWLEDGED, 1, token=0)], [record("returned")]),
    "without a run that returned": (SETTLED, [record()]),
    "for attempt 1, which returned": ([], [record("returned")]),
    "for attempt 2, which returned": (SETTLED, [record("lost", "returned")]),
    "for attempt 1, which failed": (again(1), [record("failed", "returned")]),
    "more attempts in the ledger": (RETRIED, [record(state="cancelled")]),
}


@pytest.mark.parametrize("problem", WRONG_HISTORIES)
def test_a_history_that_disagrees_with_the_ledger_is_reported(judge, problem):
    entries, history = WRONG_HISTORIES[problem]
    (found,) = judge(entries, [], history).problems
    assert problem in found


def test_a_history_that_agrees_with_the_ledger_passes(judge):
    assert not judge(RETRIED, [], [record("failed", "returned")]).problems
    assert not judge(BEGUN, [], [record(state="cancelled")]).problems
    resent = [*SETTLED, DOUBT, *again(2, attempt=1)]
    assert not judge(resent, [outage(PRODUCER, 0, 1)], [record("returned")] * 2).problems

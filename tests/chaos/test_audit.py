"""A fault explains a repeat only if it could have caused it, however near it was."""

import pytest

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
JOB, NEIGHBOUR = 1001, 1002
LATER = LEASE + 1


def mine(kind, time, job=JOB, token=1, thread=1):
    return Entry(kind, 1, thread, RUNNER, WORKER, token, job, time)


def granted(time, token=1):
    return Entry(GRANTED, pid=WORKER, worker=WORKER, value=token, time=time)


def again(time, attempt=2, job=JOB):
    kinds = STARTED, FINISHED, ACKNOWLEDGED
    return [Entry(kind, attempt, 1, OTHER + 1, OTHER, 9, job, time) for kind in kinds]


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
    def judge(entries, faults):
        (tmp_path / "ledger").write_bytes(b"".join(LAYOUT.pack(*entry) for entry in entries))
        return audit(Evidence(tmp_path / "ledger", []), faults)

    return judge


@pytest.mark.parametrize("case", EXPLAINED)
def test_explained(judge, case):
    verdict = judge(*EXPLAINED[case])
    assert (verdict.duplicates, verdict.problems) == ({EXPLAINED[case][1][0].kind: 1}, [])


@pytest.mark.parametrize("case", UNEXPLAINED)
def test_unexplained(judge, case):
    verdict = judge(*UNEXPLAINED[case])
    assert (verdict.duplicates, verdict.unexplained, len(verdict.problems)) == ({}, 1, 1)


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

"""The worker's decisions, without a process or a clock."""

import tempfile
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from queuekit.contracts import Reserved, retry
from queuekit.contracts.retry import Rules
from queuekit.worker.board import LARGEST_VALUE, MOST_PREFETCHED, RETURNED, SKIPPED, Board
from queuekit.worker.protocol import RunJobs, ToRunner, Unframer, frame
from queuekit.worker.supervisor.due_queues import DueQueues
from queuekit.worker.supervisor.runners.prefetch import Prefetch, share
from queuekit.worker.supervisor.runners.sent_jobs import SentJobs
from queuekit.worker.supervisor.store_client import pauses

seeded = settings(derandomize=True, deadline=None, database=None)
JOB = Reserved("id", "default", "token", "shop.ship", b"{}")


def prefetch_after(jobs, seconds_each, concurrency=1):
    prefetch = Prefetch(concurrency)
    prefetch.add(jobs, jobs * seconds_each, 0)
    return prefetch


def window(jobs, seconds_each, concurrency=1, round_trip=0):
    return prefetch_after(jobs, seconds_each, concurrency).window(round_trip)


def test_a_reserve_brings_what_will_start_within_20_ms():
    for round_trip in (0, 0.003, 0.04):
        prefetch = prefetch_after(1000, 0.01, concurrency=100)
        assert prefetch.window(round_trip) - prefetch.reserve_at(round_trip) == pytest.approx(
            200, abs=1
        )


def test_jobs_are_asked_for_in_time_to_arrive():
    prefetch = prefetch_after(1000, 0.01, concurrency=100)
    assert prefetch.reserve_at(0.03) == pytest.approx(10_000 * (prefetch.poll_interval() + 0.03))
    assert prefetch.window(3600) == prefetch.window(0.05) < 800


def test_slow_jobs_and_the_first_few_prefetch_little():
    assert Prefetch(8).window(0) == 0
    assert window(1000, 0.021) == window(1000, 0.021, round_trip=1) == 0
    assert window(1000, 1e-6) == MOST_PREFETCHED
    assert window(1, 1e-6) == 4


def test_old_jobs_stop_counting():
    prefetch = Prefetch(1)
    prefetch.add(100_000, 0.1, 0)
    prefetch.add(1, 10, 10)
    assert prefetch.window(0) == 0


@seeded
@given(st.integers(0, 1000), st.lists(st.tuples(st.integers(0, 500), st.integers(0, 500))))
def test_jobs_are_shared_evenly_within_each_runners_room(count, runners):
    loads, rooms = [load for load, _ in runners], [room for _, room in runners]
    shares = share(count, loads, rooms)
    assert sum(shares) == min(count, sum(rooms))
    ends = list(zip(loads, rooms, shares, strict=True))
    assert all(0 <= got <= room for _, room, got in ends)
    fullest = max((load + got for load, _, got in ends if got), default=0)
    assert all(load + got >= fullest - 1 for load, room, got in ends if got < room)


def test_stale_news_never_postpones_a_queue():
    due_queues = DueQueues(())
    for queue, at in (("a", 1), ("a", 9), ("b", 5), ("@internal", 0)):
        due_queues.expect(queue, at)
    assert (due_queues.due(0), due_queues.wait(0), due_queues.due(1)) == ([], 1, ["a"])
    due_queues.take("a")
    assert (due_queues.due(1), due_queues.wait(1)) == ([], 4)


def test_reconnects_double_to_30_s_half_fixed_and_half_random():
    for n, pause in enumerate(islice(pauses(), 50)):
        whole = min(0.2 * 2**n, 30)
        assert whole / 2 <= pause <= whole


@seeded
@given(st.integers(1, 10**6))
def test_backoff_doubles_with_jitter_up_to_its_cap(failures):
    nominal = 5 * 2.0 ** min(failures - 1, 20)
    assert min(0.8 * nominal, 900) <= retry.backoff(Rules(), failures) <= min(1.21 * nominal, 900)
    assert retry.backoff(Rules(), 10**6) == 900
    assert retry.backoff(Rules(backoff=(1, 2)), failures) == min(failures, 2)


def test_retry_for_ends_retries_by_time():
    rules, job, actions = Rules(max_attempts=None, backoff=(10,), retry_for=25), JOB, []
    for now in (1000, 1010, 1020):
        outcome = retry.after_failure(job, rules, now, "no")
        job = replace(job, attempts=outcome.attempts)
        actions.append(outcome.action)
    assert actions == ["release", "release", "fail"]


@seeded
@given(st.lists(st.binary(max_size=50), max_size=5), st.integers(1, 40))
def test_messages_survive_any_split_of_the_stream(payloads, size):
    sent = [RunJobs(n, [replace(JOB, payload=payload)]) for n, payload in enumerate(payloads)]
    stream, unframer = b"".join(map(frame, sent)), Unframer(ToRunner)
    pieces = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert [message for piece in pieces for message in unframer.feed(piece)] == sent


@seeded
@given(st.lists(st.binary(min_size=1, max_size=LARGEST_VALUE), min_size=2, max_size=4))
def test_a_value_leaves_the_board_only_whole_and_for_its_own_job(values):
    with tempfile.TemporaryFile() as file:
        sent = SentJobs(board := Board(file.fileno(), 1))
    jobs = [Reserved(str(n), "q", "t", "j", b"{}") for n in range(len(values))]
    list(sent.place(jobs, 0))
    for slot, value in enumerate(values):
        board.write_value(slot, str(slot) if slot != 1 else "the slot's last job", value)
        board.states[slot] = RETURNED
    assert sent.take_done().values == {"0": (values[0], "")}
    board.write_value(1, "1", values[1])
    assert [each.json for each in sent.take_done().values.values()] == values[1:]
    assert not sent.load


def test_a_runner_gets_no_job_while_earlier_ones_are_being_taken_back(tmp_path):
    with (tmp_path / "board").open("w+b") as file:
        sent = SentJobs(Board(file.fileno(), 1))
    list(sent.place([job := Reserved("1", "q", "t", "j", b"{}")], 0))
    assert not sent.is_taking_back
    sent.revoke(1)
    assert sent.is_taking_back
    sent._board.states[0] = SKIPPED
    assert sent.take_revoked(1) == [job]
    assert not sent.is_taking_back

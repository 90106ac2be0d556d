"""One backend, used by many threads at once and after a fork."""

import multiprocessing
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import chain

import pytest

from queuekit.contracts import Attempts, Backend, Outcome, Reserved
from queuekit.testing.conformance.steps import (
    HOUR,
    PATIENCE,
    QUEUE,
    SKEW,
    counted,
    eventually,
    hold,
    ids,
    job,
    numbered,
    push_all,
    race,
    settle,
    take,
    together,
    token,
    try_settle,
)


def _drain(backend: Backend, limit: int) -> list[Reserved]:
    """Reserve for as long as the store says that more may come soon, as a worker does."""
    held, deadline = [], time.monotonic() + PATIENCE
    while True:
        reservation = backend.reserve(QUEUE, limit, token(), HOUR)
        held += reservation.jobs
        if reservation.wait is None or reservation.wait > PATIENCE:
            return held
        assert time.monotonic() < deadline, "The store still says that more may be ready."
        if not reservation.jobs:
            time.sleep(max(reservation.wait, 0.005))


def _round_trips(backend: Backend, queue: str) -> None:
    for id in numbered(20):
        held = hold(backend, queue + id, queue=queue, payload=queue.encode())
        assert held.payload == queue.encode()
        settle(backend, [held])


class Races:
    def test_threads_share_the_first_use_of_a_store(self, backend: Backend) -> None:
        together([partial(backend.push, [job(id)]) for id in numbered(8)])
        assert sorted(ids(take(backend))) == numbered(8)

    def test_racing_pushes_store_an_id_once(self, backend: Backend) -> None:
        jobs = [job(id) for id in numbered(50)]
        together([partial(backend.push, jobs[::step]) for step in (1, -1) * 4])
        assert sorted(ids(take(backend))) == numbered(50)

    def test_one_of_eight_threads_gets_an_expired_lease(self, backend: Backend) -> None:
        held = [hold(backend, "a")]
        for expiries in range(1, 6):
            assert backend.renew(held, 0) == set()
            held = list(chain(*together([partial(_drain, backend, 1)] * 8)))
            assert [(each.id, each.attempts) for each in held] == [
                ("a", Attempts(expiries, expiries))
            ]

    def test_jobs_that_fall_due_together_are_reserved_once(self, backend: Backend) -> None:
        batch = numbered(5000)
        due = time.time() + SKEW
        push_all(backend, [job(id, at=due) for id in batch])
        eventually(lambda: not backend.counts()[QUEUE].delayed)
        held = list(chain(*together([partial(_drain, backend, 100)] * 16)))
        assert sorted(ids(held)) == batch
        assert {each.attempts for each in held} == {None}
        assert counted(backend) == {QUEUE: (0, 0, 5000, 0)}

    @pytest.mark.parametrize("write", ["renew", "settle"])
    def test_an_expired_lease_goes_to_its_holder_or_a_rival(
        self, backend: Backend, write: str
    ) -> None:
        for number in range(10):
            batch = [f"r{number}{id}" for id in numbered(5)]
            backend.push([job(id) for id in batch])
            held = take(backend, seconds=0)
            renew, finish = partial(backend.renew, held, HOUR), partial(try_settle, backend, held)
            answer, taken = race(renew if write == "renew" else finish, partial(_drain, backend, 5))
            taken += take(backend)  # A reserve may pass over a row that the holder has locked.
            # A settlement with one stale token deletes none of its jobs.
            lost = answer if isinstance(answer, set) else set(batch if answer else ())
            assert sorted(ids(taken)) == sorted(lost)

    def test_a_job_is_removed_or_reserved_but_not_both(self, backend: Backend) -> None:
        for number in range(10):
            batch = [f"r{number}{id}" for id in numbered(10)]
            backend.push([job(id) for id in batch])
            remove = partial(backend.remove, QUEUE, "ready", batch)
            removed, taken = race(remove, partial(_drain, backend, 3))
            assert sorted([*removed, *ids(taken)]) == batch

    def test_one_of_many_settles_and_revivals_takes_effect(self, backend: Backend) -> None:
        fail = partial(try_settle, backend, [], [Outcome(hold(backend, "a"), "fail")])
        assert sorted(len(each.stale) for each in together([fail] * 8)) == [0] + [1] * 7
        revive = partial(backend.revive, QUEUE, {"a": None})
        assert sorted(map(len, together([revive] * 8))) == [0] * 7 + [1]

    def test_racing_writes_of_a_record_leave_one_value(self, backend: Backend) -> None:
        values = [id.encode() for id in numbered(8)]
        together([partial(backend.write_record, "worker", "a", value, HOUR) for value in values])
        assert backend.read_records("worker")["a"].value in values

    def test_producers_and_consumers_share_a_nearly_empty_queue(self, backend: Backend) -> None:
        batch, deadline = numbered(160), time.monotonic() + PATIENCE
        finished: list[str] = []
        broken = threading.Event()

        def produce(own: list[str]) -> None:
            for n, id in enumerate(own):
                backend.push([job(id, priority=n % 2, delay=0.001 * (n % 3))])

        def consume() -> None:
            while len(finished) < len(batch) and not broken.is_set():
                assert time.monotonic() < deadline, f"Lost {set(batch) - set(finished)}"
                if not (held := take(backend, 3)):
                    time.sleep(0.002)
                    continue
                done = [each for each in held if each.attempts]
                retries = [Outcome(e, "release", Attempts(1), 0) for e in held if not e.attempts]
                assert backend.renew(held, HOUR) == set()
                settle(backend, done, retries)
                finished.extend(ids(done))

        def guarded(call: Callable[[], None]) -> None:
            try:
                call()
            except BaseException:
                broken.set()
                raise

        producers: list[Callable[[], None]] = [partial(produce, batch[n::4]) for n in range(4)]
        together([partial(guarded, call) for call in producers + [consume] * 4])
        assert sorted(finished) == batch
        assert backend.counts() == {}

    @pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
    def test_parent_and_child_both_work_after_a_fork(self, backend: Backend) -> None:
        held = hold(backend, "a")

        def in_child() -> None:
            _round_trips(backend, "child")
            backend.close()

        child = multiprocessing.get_context("fork").Process(target=in_child)
        child.start()
        try:
            _round_trips(backend, "parent")
            child.join(PATIENCE)
            assert child.exitcode == 0
        finally:
            child.kill()
            child.join()
        settle(backend, [held])
        assert backend.counts() == {}

"""A watcher may report too much, but on a quiet, healthy store it hears of what a worker needs."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from queuekit.contracts import Backend, Outcome
from queuekit.testing.conformance.steps import (
    FUTURE,
    HOUR,
    PAST,
    PATIENCE,
    QUEUE,
    hears,
    hold,
    job,
    reported,
    settle,
    take,
)


class Watching:
    def test_a_wait_ends_when_nothing_happens(self, backend: Backend) -> None:
        with closing(backend.watch()) as watcher:
            for timeout in 0, 0.05:
                start = time.monotonic()
                assert isinstance(watcher.wait(timeout), set | None)
                assert time.monotonic() - start < PATIENCE

    @pytest.mark.parametrize("queue", [QUEUE, "@outbox:redis", "A,b'\\%"])
    def test_a_push_is_reported(self, backend: Backend, queue: str) -> None:
        with reported(backend, queue):
            backend.push([job("a", queue)])

    def test_a_push_into_a_drained_queue_is_reported(self, backend: Backend) -> None:
        hold(backend, "a")
        with reported(backend):
            backend.push([job("b")])

    @pytest.mark.parametrize("delay", [0, HOUR])
    def test_a_push_ahead_of_a_delayed_job_is_reported(
        self, backend: Backend, delay: float
    ) -> None:
        backend.push([job("a", at=FUTURE)])
        with reported(backend):
            backend.push([job("b", delay=delay)])

    def test_every_watcher_hears_of_every_queue(self, backend: Backend) -> None:
        with reported(backend, "one"), reported(backend, "two"):
            backend.push([job("a", "one"), job("b", "two")])

    @pytest.mark.parametrize("delay", [None, 0, 600])
    def test_a_release_is_reported(self, backend: Backend, delay: float | None) -> None:
        held = hold(backend, "a")
        with reported(backend):
            settle(backend, [], [Outcome(held, "release", delay=delay)])

    def test_a_reclaim_is_reported(self, backend: Backend) -> None:
        held = hold(backend, "a")
        with reported(backend):
            backend.reclaim(QUEUE, held.token, crashed=True)

    def test_a_revival_is_reported(self, backend: Backend) -> None:
        backend.push([job("a", at=PAST, failed=True)])
        with reported(backend):
            backend.revive(QUEUE, {"a": None})

    def test_resuming_is_reported(self, backend: Backend) -> None:
        backend.push([job("a")])
        backend.pause(QUEUE, None)
        with reported(backend):
            backend.pause(QUEUE, 0)

    def test_a_waiting_watcher_blocks_no_other_thread(self, backend: Backend) -> None:
        with closing(backend.watch()) as watcher, ThreadPoolExecutor(1) as pool:
            heard = pool.submit(hears, watcher, QUEUE)
            assert take(backend) == []
            backend.push([job("a")])
            assert heard.result()

    def test_closing_a_watcher_leaves_the_others(self, backend: Backend) -> None:
        with reported(backend):
            backend.watch().close()
            backend.push([job("a")])

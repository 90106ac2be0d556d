"""Threads that dispatch to a database at the same time share a commit."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import queuekit
from queuekit import OutcomeUnknown, WriteRefused, job
from queuekit.dispatch import shared_commits
from queuekit.settings.connections import configuration
from tests.support import wait_until


@pytest.fixture
def send():
    @job
    def send(n: int): ...

    return send


@pytest.fixture
def together(root, monkeypatch, send):
    """Dispatches these numbers while a push of 0 is under way. `check` sees each later push."""
    queuekit.configure(database_url=f"sqlite:///{root}/jobs.db")
    connection = configuration().connection()
    push, pushes, gate = connection.backend.push, [], threading.Event()

    def run(numbers, check=lambda payloads: None):
        def held(jobs):
            pushes.append([each.payload for each in jobs])
            gate.wait() if len(pushes) == 1 else check(pushes[-1])
            return push(jobs)

        monkeypatch.setattr(connection.backend, "push", held)
        with ThreadPoolExecutor(20) as pool:
            pool.submit(send.dispatch, 0)
            wait_until(lambda: pushes)
            line, futures = shared_commits._waiters[connection], []
            for number in numbers:
                futures.append(pool.submit(send.dispatch, number))
                wait_until(lambda: len(line._requests) > len(futures))
            gate.set()
        assert not line._requests
        return futures, list(map(len, pushes))

    yield run
    connection.backend.close()


def stored():
    return queuekit.stats().queues["default"].ready


def test_waiting_threads_share_one_push(together):
    futures, sizes = together(range(1, 11))
    assert sizes == [1, 10]
    assert len({each.result().id for each in futures}) == 10
    assert stored() == 11


def test_a_refused_job_fails_only_its_own_thread(together):
    def refuse(payloads):
        if b'{"n":13}' in payloads:
            raise WriteRefused("Too large.")

    futures, _ = together([1, 13, 2], refuse)
    assert [type(each.exception()) for each in futures] == [type(None), WriteRefused, type(None)]
    assert stored() == 3


@pytest.mark.parametrize("stop", [queuekit.SoftTimeout, TimeoutError])
def test_if_the_pushing_thread_is_interrupted_the_others_are_told(together, stop):
    def interrupt(payloads):
        if len(payloads) > 1:
            raise stop

    (first, second), _ = together([1, 2], interrupt)
    assert (type(first.exception()), type(second.exception())) == (stop, OutcomeUnknown)
    second.exception().resend()
    assert stored() == 2


def test_many_threads_store_each_job_once(root, send):
    queuekit.configure(database_url=f"sqlite:///{root}/jobs.db")
    with ThreadPoolExecutor(20) as pool:
        ids = {handle.id for handle in pool.map(send.dispatch, range(2000))}
    assert len(ids) == stored() == 2000
    configuration().connection().backend.close()

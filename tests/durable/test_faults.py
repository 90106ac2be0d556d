"""Many workflows through kills, frozen workers and outages of the store."""

import itertools
import os
import random
import signal
import time
from contextlib import suppress
from functools import partial

import pytest

import queuekit
from tests.support import wait_until

WORKFLOWS, WAVES = 1000, 10
LEASE = 2


class Faults:
    def __init__(self, app, server, seed):
        self.app, self.server, self.random = app, server, random.Random(seed)
        self.workers = [self.start(), self.start()]

    def start(self):
        env = {"QUEUE_MAX_CRASHES": "50"}
        return self.app.worker("--quiet", "--concurrency", 50, lease=LEASE, env=env)

    def kill_worker(self):
        self.workers.pop(self.random.randrange(2)).kill()
        self.workers.append(self.start())

    def kill_runner(self):
        for pid in self.random.choice(self.workers).runners():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def freeze(self):
        worker = self.random.choice(self.workers)
        worker.signal(signal.SIGSTOP)
        time.sleep(1.5 * LEASE)
        worker.signal(signal.SIGCONT)

    def outage(self):
        self.server.kill()
        time.sleep(0.5)
        self.server.start()


def until_stored(send):
    """The test's own connection has to get over an outage too."""

    def attempt():
        with suppress(queuekit.ConnectionFailed):
            return [send()]

    return wait_until(attempt, 60)[0]


def stuck(app):
    jobs = itertools.islice((job for job in queuekit.search() if job.state != "succeeded"), 3)
    return f"{app.backend.counts()}, such as {[queuekit.find(job.id).info() for job in jobs]}"


@pytest.mark.stores("default", "cluster")
@pytest.mark.thorough("sqlite", "mariadb", "cluster")
def test_every_workflow_finishes_with_its_value_and_no_returned_step_runs_again(
    own_store, make_app, install
):
    app = make_app(own_store.env)
    jobs, handles = install(app), []
    faults = Faults(app, own_store.server, own_store.name)
    kinds = [
        faults.kill_worker,
        faults.kill_runner,
        faults.freeze,
        faults.outage,
        faults.kill_runner,
    ]
    for wave in range(WAVES):
        numbers = range(len(handles), len(handles) + WORKFLOWS // WAVES)
        calls = [(jobs.workflow, jobs.aworkflow)[n % 2].bind(n) for n in numbers]
        early = faults.random.sample(numbers, len(numbers) // 3)
        for n in early:
            until_stored(partial(queuekit.emit, f"go:{n}", 1000))
        handles += until_stored(partial(queuekit.dispatch_many, calls))
        app.wait_for(1, 120, id=handles[-len(numbers) // 2].id)
        kinds[wave % len(kinds)]()
        for n in set(numbers).difference(early):
            until_stored(partial(queuekit.emit, f"go:{n}", 1000))

    wait_until(
        lambda: time.sleep(0.2) or not until_stored(app.backend.counts), 90, lambda: stuck(app)
    )
    assert [each.result(0) for each in handles] == list(map(jobs.expected, range(WORKFLOWS)))
    returned, bodies = set(), 0
    for each in app.records():
        if each["event"] == "returned":
            returned.add((each["id"], each["step"]))
        else:
            assert (each["id"], each["step"]) not in returned, each
            bodies += 1
    assert len(returned) == 3 * WORKFLOWS <= bodies

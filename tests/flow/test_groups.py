"""Fairness, `concurrency`, `rate`, `ordered` and `throttle_errors`, with workers."""

import signal
import time

import pytest

import queuekit
from tests.support import wait_until

WATCHED_WORKER = """
    import ledger
    from queuekit.cli import main
    from queuekit.settings.connections import configuration

    store = type(configuration().connection().backend)
    reserve, survey = store.reserve, store.survey

    def noted_reserve(*args, **kwargs):
        got = reserve(*args, **kwargs)
        ledger.record(event="reserve", names=[job.name for job in got.jobs])
        return got

    store.reserve = noted_reserve
    store.survey = lambda self: ledger.record(event="survey") or survey(self)
    main(["work", "--processes", "1", "--concurrency", "4"])
"""


SLEEPING = """

@job(rate="100/hour", priority=-1)
def hourly(n: int):
    ledger.record(event="start", n=n)
    time.sleep(0.3)


@job(rate="20/0.5s")
def brief(n: int):
    ledger.record(event="start", n=n)
    time.sleep(0.06 if n % 10 == 3 else 0)


@job
def empty():
    pass
"""


def started(app, **matching):
    return [each["n"] for each in app.records(event="start", **matching)]


def test_groups_take_turns_and_errors_put_only_their_own_group_to_rest(app, jobs):
    queuekit.dispatch_many(jobs.fair.bind("big", n) for n in range(30))
    jobs.fair_async.dispatch("small")
    failing = queuekit.dispatch_many(jobs.resting.bind("down", n, failures=1) for n in range(6))
    queuekit.dispatch_many(jobs.resting.bind("up", n) for n in range(6))
    worker = app.worker()
    app.wait_for(37, event="end")
    app.wait_for(2, event="start", key="down")
    app.wait_for(1, event="end", id=jobs.plain.dispatch("last").id)  # the others had their chance
    assert worker.stop() == 0

    assert "small" in [each["key"] for each in app.records(event="start")[:4]]
    assert (started(app, key="big"), started(app, key="up")) == ([*range(30)], [*range(6)])
    assert started(app, key="down") == [0, 1]
    assert [app.job(handle.id).attempts for handle in failing[2:]] == [None] * 4


@pytest.mark.stores("default", "cluster")
def test_workers_that_start_at_once_never_overlap_in_a_group(app, jobs, store):
    workers, lanes = (16, 1) if store.name == "redis" else (3, 6)
    app.backend.pause("default", None)
    queuekit.dispatch_many([jobs.single, jobs.single_async][n % 2].bind("a", n) for n in range(48))
    for worker in [app.worker("--concurrency", lanes) for _ in range(workers)]:
        worker.wait_for_output("jobs.single", 150)
    app.backend.pause("default", 0)
    app.wait_until_empty(150)
    assert sorted(started(app, attempt=1)) == [*range(48)] == sorted(started(app))
    assert not app.records(event="overlap")


@pytest.mark.stores("default", "cluster")
def test_a_holder_that_finishes_after_its_lease_frees_no_slot(app, jobs):
    late = app.worker(lease=3)
    holder = jobs.single.dispatch(gate="gate")
    app.wait_for(1, event="start")
    expiry = app.job(holder.id).at
    wait_until(lambda: app.job(holder.id).at > expiry)  # so it is not frozen inside a renewal
    late.signal(signal.SIGSTOP)
    app.open("gate.1")
    app.wait_for(1, event="end")

    app.worker("--concurrency", 3)
    app.wait_for(1, event="start", attempt=2)
    waiting = jobs.single_async.dispatch()
    late.signal(signal.SIGCONT)
    assert late.stop() == 0
    app.wait_for(1, event="end", id=jobs.plain.dispatch("b").id)
    app.wait_for_counts(1, 0, 1, 0)
    assert not app.records(id=waiting.id)

    app.open("gate.2")
    app.wait_for(1, event="end", id=waiting.id)
    assert not app.records(event="overlap")


@pytest.mark.parametrize(
    ("store_name", "name"), [("redis", "single"), ("postgres", "single_async")]
)
def test_a_holder_is_stopped_before_a_lease_that_cannot_be_renewed_ends(app, jobs, store, name):
    with store.proxy() as proxy:
        cut_off = app.worker(lease=9, env=proxy.env)
        getattr(jobs, name).dispatch(gate="gate")
        app.wait_for(1, event="start")
        app.worker()
        proxy.swallow()
        app.wait_for(1, event="start", attempt=2)
        assert not app.records(event="overlap")
        assert "its slots cannot be renewed" in cut_off.output
        assert cut_off.running


@pytest.mark.stores("redis")
def test_a_holder_is_stopped_although_its_supervisor_is_frozen(app, jobs):
    frozen = app.worker(lease=6)
    jobs.single.dispatch(gate="gate")
    app.wait_for(1, event="start")
    frozen.signal(signal.SIGSTOP)
    app.worker()
    app.wait_for(1, event="start", attempt=2)
    wait_until(lambda: not frozen.runners())
    frozen.signal(signal.SIGCONT)
    app.open()
    app.wait_until_empty()
    assert [run["attempt"] for run in app.records(event="end")] == [2]


@pytest.mark.stores("redis")
def test_a_slot_whose_lease_ended_on_its_way_to_the_worker_is_not_used(app, jobs):
    stalling = WATCHED_WORKER.replace(
        "        return got\n",
        "        while got.jobs and not os.path.exists('reply.open'):\n"
        "            time.sleep(0.01)\n"
        "        return got\n",
    )
    slow = app.project.spawn(
        "\n    import os, time" + stalling, env={"QUEUE_VISIBILITY_TIMEOUT_SECONDS": "2"}
    )
    jobs.single.dispatch(gate="gate")
    app.wait_for(1, event="reserve", names=["jobs.single"])
    app.worker()
    app.wait_for(1, event="start", attempt=2)
    app.open("reply")
    jobs.plain.dispatch("b")
    app.wait_for(1, event="end", job="plain")
    assert not app.records(event="start", job="single", attempt=1)
    assert slow.running


def test_a_slot_is_released_at_shutdown(app, jobs):
    worker = app.worker("--grace", 0, "--concurrency", 4, lease=3600)
    handles = [job.dispatch(gate="gate") for job in (jobs.pair, jobs.pair_async, jobs.pair)]
    app.wait_for(2, event="start")
    assert worker.stop() == 0
    assert len(started(app)) == 2
    again = app.backend.reserve("default", 10, "token", 60).jobs
    assert [(job.id, job.attempts) for job in again] == [(each.id, None) for each in handles[:2]]


def test_a_backlog_behind_a_full_group_is_left_alone(app, jobs, store):
    backlog = 100_000 if store.name == "redis" else 10_000
    queuekit.dispatch_many([jobs.single.bind(gate="gate")] * (1 + backlog))
    app.project.spawn(WATCHED_WORKER)
    app.wait_for(1, event="start")
    queuekit.dispatch_many(jobs.fair.bind(f"t{n % 5}", n) for n in range(50))
    app.wait_for(50, event="end")
    app.wait_for_counts(backlog, 0, 1, 0)

    reserves, surveys = len(app.records(event="reserve")), len(app.records(event="survey"))
    app.wait_for(surveys + 4, event="survey")
    assert len(app.records(event="reserve")) - reserves <= 3
    names = [name for each in app.records(event="reserve") for name in each["names"]]
    assert names.count("jobs.single") == 1


def test_rates_and_rests_hold_jobs_back_at_no_cost_in_attempts(app, jobs):
    app.worker("--concurrency", 4).wait_for_output("jobs.rated")
    began = time.time()
    queuekit.dispatch_many([jobs.rated, jobs.rated_async][n % 2].bind(f"r{n}") for n in range(12))
    starts = [each["time"] for each in app.wait_for(12, event="end", attempt=1)]
    assert all(at - began >= n // 4 * 0.5 for n, at in enumerate(starts))

    began = time.time()
    for _ in range(2):
        app.wait_until_in("failed", jobs.napping.dispatch(failures=1).id)
    (after,) = app.wait_for(1, event="end", id=jobs.napping.dispatch().id)
    assert (after["attempt"], after["time"] - began >= 1) == (1, True)


@pytest.mark.stores("default", "cluster")
def test_prefetching_spends_none_of_a_rate(app, install):
    jobs = install(app, SLEEPING)
    queuekit.dispatch_many([jobs.empty.bind()] * 5000)
    queuekit.dispatch_many(map(jobs.hourly.bind, range(101)))
    app.worker("--quiet", "--concurrency", 20)
    app.wait_for(100, event="start")
    app.wait_for_counts(1, 0, 0, 0)
    assert len(set(started(app))) == len(started(app)) == 100


@pytest.mark.stores("redis", "sqlite")
def test_jobs_that_expire_or_are_cancelled_spend_none_of_a_rate(app, jobs):
    expiring = jobs.rated_hourly.options(expires=0.01)
    queuekit.dispatch_many(expiring.bind("a", n) for n in range(5))
    cancelled = queuekit.dispatch_many(jobs.rated_hourly.bind("a", n) for n in range(5, 10))
    app.backend.cancel("default", [handle.id for handle in cancelled], ["ready"])
    queuekit.dispatch_many(jobs.rated_hourly.bind("a", n) for n in range(10, 13))
    app.worker()
    app.wait_for(2, event="end")
    app.wait_for_counts(1, 0, 0, 0)
    assert started(app) == [10, 11]


@pytest.mark.stores("redis", "postgres")
def test_a_rate_holds_for_the_starts_of_jobs_that_wait_in_a_runner(app, install):
    jobs = install(app, SLEEPING)
    queuekit.dispatch_many([jobs.empty.bind()] * 2000)
    queuekit.dispatch_many(map(jobs.brief.bind, range(100)))
    app.worker("--quiet")
    app.wait_until_empty()
    assert sorted(started(app)) == [*range(100)]
    finished = queuekit.search(name="brief")
    starts = sorted(job.attempts[-1].started.timestamp() for job in finished)
    assert min(late - early for early, late in zip(starts, starts[20:], strict=False)) > 0.499


@pytest.mark.stores("redis", "sqlite")
def test_stop_when_empty_waits_for_a_rate_but_not_for_a_pause(app, jobs):
    queuekit.dispatch_many(jobs.rated.bind(f"r{n}") for n in range(12))
    app.backend.pause("other", None)
    app.send("quick", {"queue": "other"})
    app.drain()
    assert (len(app.records(event="end")), app.counts()) == (12, (0, 0, 0, 0))


@pytest.mark.stores("redis", "sqlite")
def test_the_latest_rate_applies_to_the_backlog(app, jobs):
    queuekit.dispatch_many(jobs.rated_hourly.bind("a", n) for n in range(3))
    app.worker()
    app.wait_for(2, event="end")
    app.wait_for_counts(1, 0, 0, 0)
    jobs.rated_hourly.dispatch("a", 3)
    app.wait_for(1, event="end", id=jobs.plain.dispatch("b").id)
    assert started(app, key="a") == [0, 1]
    jobs.define("faster", group="api", rate="100/hour")
    app.backend.remove("default", "delayed", [jobs.faster.options(delay=60).dispatch().id])
    app.wait_for(4, event="end", key="a")


def test_an_ordered_group_waits_for_a_retry_and_goes_on_after_a_failure(app, jobs):
    failures = {2: 1, 5: 2}
    queuekit.dispatch_many(
        [jobs.ordered, jobs.ordered_async][n % 2].bind(key, n, failures=failures.get(n, 0))
        for n in range(10)
        for key in "ab"
    )
    app.worker("--processes", 2, "--concurrency", 3)
    app.wait_for_counts(0, 0, 0, 2)
    for key in "ab":
        assert started(app, key=key) == [0, 1, 2, 2, 3, 4, 5, 5, 6, 7, 8, 9]
    assert not app.records(event="overlap")


def test_jobs_without_their_code_get_their_group_before_they_run(app, jobs):
    app.send_many("single", [{"n": n} for n in range(8)])
    app.send_many("single_async", [{"n": n} for n in range(8, 16)])
    app.send_many("mailed", [{"key": "m", "n": n} for n in range(8)])
    for n in range(8):
        app.send("ordered", {"priority": n % 2 * -5}, key=f"o{n}", gate="gate")
    app.worker("--concurrency", 16)
    app.wait_for(8, event="start", job="ordered")
    assert {job.priority for job in app.backend.browse("default", "running", 0, 50)} == {0}
    app.open()
    app.wait_until_empty()
    assert sorted(started(app, key="a", attempt=1)) == [*range(16)]
    assert sorted(started(app, key="m", queue="mail")) == [*range(8)]
    assert not app.records(event="overlap")

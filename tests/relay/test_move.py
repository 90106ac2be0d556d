"""`queuekit move`."""

import pytest

from queuekit.admin.browsing import STATES, ranges
from queuekit.admin.moving import move
from queuekit.contracts import Attempts, Envelope, Outcome, Settlement, grouping
from queuekit.contracts.batching import batches
from tests.support import wait_until

pytestmark = pytest.mark.stores("sqlite")

ORDERED = grouping.group_text("order", grouping.Limits(concurrency=1, ordered=1))


def assorted(count):
    for n in range(count):
        attempts = Attempts(n % 5, n % 2, "no", "{}") if n % 3 == 0 else None
        at = (5e9 if n % 4 == 1 else 1e9) + n / 8
        content = f"j{n:06}", "ab"[n % 2 and n % 7 == 0], "jobs.quick", b'{"n":%d}' % n
        yield Envelope(*content, "", n % 3 - 1, at=at, attempts=attempts, failed=n % 10 == 2)


def size(backend):
    return sum(c.ready + c.delayed + c.running + c.failed for c in backend.counts().values())


@pytest.mark.parametrize(
    ("store_name", "count", "source_name"),
    [("sqlite", 100_000, "redis"), ("postgres", 20_000, "database"), ("mariadb", 20_000, "redis")],
)
def test_a_move_that_is_killed_and_run_again_loses_nothing(
    redis, database, make_app, count, source_name
):
    app = make_app(redis.env)
    stores = {"redis": app.backend, "database": database}
    source = stores.pop(source_name)
    ((name, destination),) = stores.items()
    jobs = list(assorted(count))
    for batch in batches(jobs):
        source.push(batch)
    command = "move", "--from", source_name, "--to", name
    first = app.project.start("-m", "queuekit", *command)
    wait_until(lambda: size(destination) >= count / 2, 120)
    first.kill()
    assert size(source) > 0
    app.cli(*command)
    assert (source.counts(), source.survey().paused) == ({}, set())
    assert not destination.survey().paused
    stored = ranges(destination, None, STATES)
    found = [job for run in stored for job in destination.browse(run.queue, run.state, 0, run.size)]
    moved = sorted(found, key=lambda job: job.id)
    fields = "id", "queue", "payload", "priority", "at", "attempts"
    assert [[getattr(job, f) for f in fields] + [job.state == "failed"] for job in moved] == [
        [getattr(job, f) for f in fields] + [job.failed] for job in jobs
    ]


def test_workers_on_both_sides_run_each_job_once(redis, database, make_app):
    app = make_app(redis.env)
    ids = app.send_many("sleep", [{"seconds": 0.002}] * 5000)
    app.worker("--queue", "default")
    app.worker("--queue", "default", "--connection", "database", "--concurrency", 20)
    app.wait_for(1)
    app.cli("move", "--from", "redis", "--to", "database")
    wait_until(lambda: not (app.backend.counts() or database.counts()), 60)
    ends = app.records(event="end")
    assert sorted(record["id"] for record in ends) == ids
    assert len({record["pid"] for record in ends}) == 2


def test_a_running_job_stays_and_a_pause_moves_along(redis, database, make_app):
    app = make_app(redis.env)
    app.send_many("quick", [{}] * 3)
    app.backend.reserve("default", 1, "token", 3600)
    app.backend.pause("default", None)
    said = app.cli("move", "--to", "database").stdout
    assert "Moved 2 jobs" in said
    assert "Left behind, because running or just dispatched: 1 job." in said
    assert app.backend.survey().paused == database.survey().paused == {"default"}


@pytest.mark.stores("sqlite", "postgres")
@pytest.mark.parametrize("backoff", [3600, 0.001], ids=["delayed", "due"])
@pytest.mark.parametrize("from_redis", [True, False])
def test_an_ordered_group_stays_behind_its_retry(redis, database, make_app, from_redis, backoff):
    stores = make_app(redis.env).backend, database
    source, destination = stores if from_redis else reversed(stores)
    ids = ["c", "b", "a"]
    for place, id in enumerate(ids):
        source.push([Envelope(id, "default", "jobs.quick", b"{}", at=1e9 + place, group=ORDERED)])
    (first,) = source.reserve("default", 3, "token", 3600).jobs
    retry = Outcome(first, "release", Attempts(count=1), backoff, failure=True)
    source.settle(Settlement("default", outcomes=[retry]))
    wait_until(lambda: source.counts()["default"].delayed == (backoff > 1))

    assert move(source, destination, None, lambda *_: None) == 3
    ran = []
    for id in ids:
        ran += destination.reserve("default", 3, f"token{id}", 3600).jobs
        destination.settle(Settlement("default", ran[-1:]))
    assert [job.id for job in ran] == ids
    assert ran[0].attempts.count == 1


def test_a_moved_retry_goes_ahead_of_its_group_s_jobs_in_the_new_store(redis, database, make_app):
    source, job = make_app(redis.env).backend, ("default", "jobs.quick", b"{}")
    source.push([Envelope("b", *job, delay=3600, attempts=Attempts(count=1), group=ORDERED)])
    database.push([Envelope("a", *job, at=1e9, group=ORDERED)])
    move(source, database, None, lambda *_: None)
    assert [job.id for job in database.reserve("default", 2, "token", 3600).jobs] == ["b"]


def test_two_names_for_one_store_are_refused(redis, make_app):
    app = make_app(redis.env)
    app.send("quick")
    alias = redis.env["REDIS_URL"].replace("127.0.0.1", "localhost")
    env = {"QUEUE_NEW_CONNECTION": "redis", "REDIS_NEW_URL": alias}
    refused = app.cli("move", "--from", "redis", "--to", "new", env=env, check=False)
    assert (refused.returncode, app.counts()) == (1, (1, 0, 0, 0))
    assert "Name two different stores" in refused.stderr

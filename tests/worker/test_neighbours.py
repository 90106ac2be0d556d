"""Applications that share a store."""

import time

import msgspec
import pytest

from queuekit.contracts import Attempts, Envelope
from queuekit.contracts.retry import Notes
from queuekit.ids import new_id
from queuekit.liveness.applications import Application, foreign_queues
from queuekit.liveness.heartbeats import live_workers
from tests.support import wait_until

JOBS = """
    import ledger
    from queuekit import job

    @job(name="{name}.work", queue="{queue}")
    def work():
        ledger.record(app="{name}")
"""


@pytest.fixture
def application(app, make_project):
    def application(name, queue):
        project = make_project(app.project.env)
        project.write("jobs.py", JOBS.format(name=name, queue=queue))
        return project

    return application


def push(app, name, queue, **fields):
    app.backend.push([job := Envelope(new_id(), queue, name, b"{}", **fields)])
    return job.id


def declaring(jobs, queues):
    return Application(frozenset(jobs.split()), frozenset(queues.split()))


def test_only_the_queues_of_other_applications_are_foreign():
    own = declaring("order refund report shared", "shop default")
    earlier = declaring("order refund export shared", "shop exports")
    blog = declaring("post comment shared", "blog default exports")
    assert foreign_queues(own, [own, earlier]) == set()
    assert foreign_queues(own, [own, earlier, blog]) == {"blog"}
    assert foreign_queues(blog, [own, earlier, blog]) == {"shop"}


@pytest.mark.stores("default", "cluster")
def test_each_application_leaves_the_other_s_jobs_alone(app, application):
    shop, blog = application("shop", "shop"), application("blog", "blog")
    shop_worker = shop.worker("--processes", 1)
    shop_worker.wait_for_output("shop.work")
    blog_worker = blog.worker("--processes", 1)
    shop_worker.wait_for_output("another application to its workers: blog.")
    blog_worker.wait_for_output("another application to its workers: shop.")
    for _ in range(20):
        push(app, "shop.work", "shop"), push(app, "blog.work", "blog")
    shop.wait_for(20, app="shop"), blog.wait_for(20, app="blog")
    assert (shop_worker.stop(), blog_worker.stop()) == (0, 0)
    assert "blog.work" not in shop_worker.output
    assert "shop.work" not in blog_worker.output

    waiting = push(app, "blog.work", "blog")
    push(app, "shop.work", "undeclared")
    assert shop.worker("--processes", 1, "--stop-when-empty").wait() == 0
    assert len(shop.records(app="shop")) == 21
    assert (app.job(waiting).state, app.job(waiting).attempts) == ("ready", None)


@pytest.mark.stores("redis", "sqlite")
def test_a_job_that_a_live_worker_can_run_is_not_failed_as_unknown(app, application):
    shop, blog = application("shop", "default"), application("blog", "default")
    blog.write(
        "busy.py", "import time, queuekit\nqueuekit.job(name='busy')(lambda: time.sleep(500))"
    )
    busy = push(app, "busy", "default")
    blog.worker("--processes", 1, "--import", "jobs", "--import", "busy")
    app.wait_until_in("running", busy)
    wait_until(lambda: any("blog.work" in each.jobs for each in live_workers(app.backend)))

    notes = Notes(deferrals=60, deferred_since=round(time.time()) - 7200)
    overdue = Attempts(notes=msgspec.json.encode(notes).decode())
    known = push(app, "blog.work", "default", attempts=overdue)
    unknown = push(app, "gone.work", "default", attempts=overdue)
    shop.worker("--processes", 1)
    app.wait_until_in("failed", unknown)
    app.wait_until_in("delayed", known)

"""Run by pytest-django, in the environment that has Django 6."""

from contextlib import suppress
from datetime import timedelta

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.tasks import default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import TestCase
from django.utils import timezone
from shop import tasks
from shop.models import Order

import queuekit
from queuekit.contracts import Settlement, retry
from queuekit.django import TaskBackend
from queuekit.django.registry import known
from queuekit.lifecycle import cancelling
from queuekit.lifecycle.settler import Settler
from queuekit.settings.connections import configuration
from queuekit.testing import FakeQueue

configuration().connection()  # as a `bind` at import does, before the test database exists


@pytest.fixture
def heard():
    heard = []

    def listen(signal, sender, task_result, **_):
        assert sender is TaskBackend
        heard.append((names[signal], task_result.status))

    names = {getattr(signals, f"task_{n}"): n for n in ("enqueued", "started", "finished")}
    for signal in names:
        signal.connect(listen)
    yield heard
    for signal in names:
        signal.disconnect(listen)


def from_afar(): ...


def fetched(result):
    return default_task_backend.get_result(result.id)


def test_a_result_follows_its_task(fake_queue, heard):
    began = timezone.now() - timedelta(seconds=5)
    result = tasks.add.using(priority=7, queue_name="mail").enqueue(1, b=2)
    assert fetched(result) == result
    assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
    fake_queue.assert_dispatched(tasks.add, {"a": 1, "b": 2}, queue="mail", priority=7)
    fake_queue.run()
    result.refresh()
    assert fetched(result) == result == tasks.add.get_result(result.id)
    assert (result.return_value, result.attempts, result.errors) == (3, 1, [])
    assert began < result.enqueued_at <= result.started_at < result.finished_at <= timezone.now()
    assert heard == [("enqueued", "READY"), ("started", "RUNNING"), ("finished", "SUCCESSFUL")]
    assert queuekit.find(result.id).result() == 3
    with pytest.raises(TaskResultMismatch):
        tasks.broken.get_result(result.id)
    fake_queue.advance(timedelta(days=1, seconds=1))
    for id in (result.id, "", "no such id"):
        with pytest.raises(TaskResultDoesNotExist):
            default_task_backend.get_result(id)


@pytest.mark.parametrize(
    ("args", "kwargs"),
    [
        ([(1, b"x")], {}),
        ([1], {"second": {"a": None}, "other": 3}),
        ([1, 2, 3, 4], {"named": 5, "first": 6}),
    ],
)
def test_arguments_arrive_as_with_django_s_own_backend(fake_queue, args, kwargs):
    expected = tasks.echo.using(backend="immediate").enqueue(*args, **kwargs)
    result = tasks.echo.enqueue(*args, **kwargs)
    fake_queue.run()
    for name in ("args", "kwargs", "return_value"):
        assert getattr(fetched(result), name) == getattr(expected, name)


def test_a_decorator_may_supply_and_consume_arguments(fake_queue):
    tasks.archive.enqueue(1, tenant="acme")
    tasks.archive.enqueue(order_id=2, tenant="zenith")
    expected = [[1, "database of acme"], [2, "database of zenith"]]
    assert [run.value for run in fake_queue.run()] == expected


def test_priority_and_deferral(fake_queue):
    moment = timezone.now() + timedelta(hours=1)
    later = tasks.add.using(run_after=moment).enqueue(3)
    tasks.add.enqueue(2)
    async_to_sync(tasks.add.using(priority=1).aenqueue)(1)
    assert [run.value for run in fake_queue.advance(moment - timedelta(seconds=1))] == [1, 2]
    assert fetched(later).task.run_after == moment
    assert [run.value for run in fake_queue.advance(1)] == [3]


def test_a_failure_is_final_and_hides_secrets(fake_queue, heard, caplog):
    result, odd = tasks.broken.enqueue("open " + "sesame"), tasks.odd.enqueue()
    assert [run.outcome for run in fake_queue.drain(allow_errors=True)] == ["failed"] * 2
    [error] = fetched(result).errors
    assert (error.exception_class, fetched(result).status) == (KeyError, "FAILED")
    assert error.traceback.endswith("KeyError: '[hidden]'\n")
    assert "KeyError: '[hidden]'" in caplog.text
    assert "open sesame" not in caplog.text
    assert fetched(odd).errors[0].exception_class is TypeError
    assert heard.count(("finished", "FAILED")) == 2


def test_another_backend_s_connection_is_used(fake_queue, settings):
    settings.TASKS = settings.TASKS | {
        "far": settings.QUEUEKIT | {"OPTIONS": {"connection": "redis"}}
    }
    far = task(backend="far")(from_afar)
    for alias, connection in (("far", "redis"), ("default", "database")):
        result = far.using(backend=alias).enqueue()
        fake_queue.assert_dispatched(far, connection=connection)
        result.refresh()


def test_retries_keep_each_error_and_finish_once(fake_queue, heard):
    result = tasks.flaky.enqueue()
    fake_queue.run(allow_errors=True)
    result.refresh()
    assert (result.status, result.attempts, result.finished_at) == ("READY", 1, None)
    fake_queue.advance(20, allow_errors=True)
    result.refresh()
    assert (result.return_value, result.attempts, len(result.errors)) == ("RUNNING", 3, 2)
    assert result.started_at < result.last_attempted_at
    assert [name for name, _ in heard] == ["enqueued", *["started"] * 3, "finished"]


def test_a_cancelled_task_has_failed(fake_queue):
    result = tasks.add.enqueue(1)
    queuekit.find(result.id).cancel()
    assert fetched(result).status == "FAILED"
    assert "cancelled" in fetched(result).errors[0].traceback


def test_a_cancelled_task_keeps_large_arguments_and_earlier_errors(fake_queue):
    large, retried = [tasks.add.enqueue("x" * 600_000) for _ in range(3)], tasks.flaky.enqueue()
    store = configuration().connection().backend
    cancelling.cancel_ids(Settler(store), [each.id for each in large])
    fake_queue.run(allow_errors=True)
    queuekit.find(retried.id).cancel()
    assert store.counts() == {}
    assert [fetched(each).args for each in large] == [["x" * 600_000]] * 3
    retried.refresh()
    assert [error.exception_class for error in retried.errors] == [ValueError, queuekit.JobFailed]
    assert (retried.attempts, retried.started_at <= retried.finished_at) == (1, True)


def test_a_failed_task_keeps_its_errors_when_it_is_retried_and_forgotten(fake_queue):
    result = tasks.broken.enqueue()
    fake_queue.run(allow_errors=True)
    assert queuekit.find(result.id).retry()
    assert (fetched(result).status, len(fetched(result).errors)) == ("READY", 1)
    fake_queue.run(allow_errors=True)
    store = configuration().connection().backend
    stored = fetched(result)
    assert cancelling.forget(Settler(store), store.find([result.id])) == {result.id}
    assert (fetched(result).status, fetched(result).errors) == ("FAILED", stored.errors)
    assert [error.exception_class for error in stored.errors] == [KeyError] * 2


def test_a_task_that_was_dispatched_by_name_keeps_its_arguments(fake_queue):
    handle = queuekit.dispatch_by_name("shop.tasks.add", {"a": 1})
    fake_queue.run()
    assert (fetched(handle).kwargs, fetched(handle).attempts) == ({"a": 1}, 1)


def test_an_expired_task_has_failed(fake_queue):
    job = known["shop.tasks.add"].job
    handle = job.options(delay=10, expires=5).dispatch(a=1)
    fake_queue.advance(11)
    assert (fetched(handle).status, fetched(handle).kwargs) == ("FAILED", {"a": 1})
    assert "expired" in fetched(handle).errors[0].traceback


def test_a_task_runs_from_its_start_until_its_worker_is_lost(fake_queue):
    result, store = tasks.add.enqueue(1), configuration().connection().backend
    [job] = store.reserve("default", 1, "first", 60).jobs
    assert fetched(result).status == "READY"
    start = retry.with_start(job, result.enqueued_at.timestamp() + 1, "host:1")
    store.settle(Settlement("default", outcomes=[start]))
    running = fetched(result)
    assert (running.status, running.worker_ids) == ("RUNNING", ["host:1"])
    store.reclaim("default", "first", crashed=True)
    store.reserve("default", 1, "second", 60)
    result.refresh()
    assert (result.status, result.worker_ids) == ("READY", ["host:1"])
    assert result.started_at == running.started_at > result.enqueued_at
    assert result.errors[0].exception_class is queuekit.JobFailed


def test_the_sync_connection_runs_a_task_as_it_is_enqueued(settings):
    settings.TASKS = {"default": settings.QUEUEKIT | {"OPTIONS": {"connection": "sync"}}}
    assert fetched(tasks.add.enqueue(1, 2)).return_value == 3
    assert fetched(tasks.fetch.enqueue("x")).return_value == ["x", 1, "default"]


def test_without_a_fake_queue_a_rolled_back_test_stores_nothing(db):
    with pytest.raises(TaskResultDoesNotExist):
        fetched(tasks.add.enqueue(1))
    assert "site.db" not in configuration().connection().backend.address


def test_mistakes_are_refused(fake_queue):
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.add.enqueue(timezone.now())
    with pytest.raises(queuekit.InvalidJob, match="missing a required argument"):
        tasks.add.enqueue()
    with pytest.raises(InvalidTask, match="not valid for backend"):
        tasks.add.using(queue_name="other")
    with pytest.raises(ImproperlyConfigured, match="Did you mean max_attempts"):
        TaskBackend("x", {"OPTIONS": {"max_attempt": 2}})
    with pytest.raises(ImproperlyConfigured, match="timeout=0 is ambiguous"):
        TaskBackend("x", {"OPTIONS": {"TIMEOUT": 0}})
    [error] = TaskBackend("x", {"OPTIONS": {"connection": "rediss"}}).check()
    assert "no connection 'rediss'" in error.msg
    fake_queue.assert_nothing_dispatched()


def place_orders(queue):
    tasks.add.enqueue(1)
    queue.assert_dispatched(tasks.add)
    with transaction.atomic():
        Order.objects.create()
        with transaction.atomic():
            async_to_sync(tasks.count_orders.aenqueue)()
        with suppress(KeyError), transaction.atomic():
            tasks.add.enqueue(-1)
            raise KeyError
        queue.assert_not_dispatched(tasks.count_orders)
    with suppress(KeyError), transaction.atomic():
        tasks.add.enqueue(-2)
        raise KeyError
    with transaction.atomic():
        tasks.add.enqueue(-3)
        transaction.set_rollback(True)
    with transaction.atomic(savepoint=False):
        tasks.add.enqueue(2)
    assert [run.value for run in queue.run()] == [1, 1, 2]


def test_under_the_db_fixture(fake_queue, db):
    place_orders(fake_queue)


def test_with_real_commits(fake_queue, transactional_db):
    place_orders(fake_queue)


class UnderTestCase(TestCase):
    def setUp(self):
        self.queue = self.enterContext(FakeQueue())

    def test_sync(self):
        with self.captureOnCommitCallbacks(execute=True):
            place_orders(self.queue)
        self.queue.assert_dispatched(tasks.add, times=2)

    async def test_async(self):
        await Order.objects.acreate()
        result = await tasks.count_orders.aenqueue()
        await self.queue.arun()
        await result.arefresh()
        assert result.return_value == 1

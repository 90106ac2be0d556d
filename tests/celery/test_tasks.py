import json

import pytest

from tests.support import wait_until

on_one_store = pytest.mark.stores("redis")


def test_tasks_and_canvases_run_beside_jobs(shop):
    worker = shop.worker()
    assert shop.run("""
        native.dispatch()
        results = [
            add.delay(1, y=2),
            app.send_task("shop.add", (3, 4)),
            chain(add.s(1, 1), add.s(2), add.s(3))(),
            chord([add.s(n, n) for n in range(20)])(total.s()),
            flaky.delay(2),
            flaky.delay(3),
            replaced.delay(),
            add.apply_async((1, 1), link=add.s(40)),
        ]
        [*map(outcome, results), group(add.s(n, 1) for n in range(3))().get(90)]
    """) == [
        *(["SUCCESS", value] for value in (3, 7, 7, 380, 2)),
        ["FAILURE", "KeyError"],
        *(["SUCCESS", value] for value in (6, 2)),
        [1, 2, 3],
    ]
    shop.wait_for(1, task="add", x=5)
    wait_until(lambda: shop.app.counts("celery") == (0, 0, 0, 1))
    assert worker.stop() == 0
    assert len(shop.records(task="flaky")) == 6
    assert [job["name"] for job in shop.jobs("--state", "failed")] == ["shop.flaky"]
    assert worker.output.count("KeyError: 'not yet'") == 2  # The summary and the traceback.


@on_one_store
def test_chords_work_on_a_database_result_backend(shop):
    shop.project.env["RESULTS"] = "db+sqlite:///results.db"
    shop.run("app.AsyncResult('creates the tables').state")
    shop.worker()
    assert (
        shop.run("chord([add.s(n, n) for n in range(4)])(total.s()).get(90, interval=0.05)") == 12
    )
    wait_until(lambda: "beat:celery.backend_cleanup" in shop.cli("schedule").stdout)


@on_one_store
def test_arguments_arrive_as_celery_would_give_them(shop):
    shop.configure(accept_content=["json", "pickle"])
    shop.worker()
    pairs = shop.run("""
        import datetime, decimal, uuid
        typed = [uuid.uuid4(), datetime.datetime(2030, 1, 2), decimal.Decimal("1.50"), b"\\xff"]
        calls = [
            ((1, "é", None, [1.5], 10**30), {"a": {"b": 1}}, {}),
            (typed, {}, {}),
            ((float("inf"),), {"celery_id": 1, "$call": 2, "not a name": 3}, {}),
            ((1,), {"arg0": 2}, {}),
            (({1, 2}, range(3)), {}, {"serializer": "pickle"}),
            (("x" * 5000,), {}, {"compression": "zlib"}),
        ]
        [(show.apply_async(a, k, **o).get(90), repr((tuple(a), k))) for a, k, o in calls]
    """)
    assert [got for got, _ in pairs] == [sent for _, sent in pairs]


@on_one_store
def test_a_pickle_is_loaded_only_by_a_runner_that_accepts_it(shop):
    shop.project.write("trap.py", "import ledger\ndef spring(): ledger.record(loaded=True)")
    id = shop.run("""
        import trap
        class Trap:
            def __reduce__(self): return trap.spring, ()
        show.apply_async((Trap(),), {"order_id": 8}, serializer="pickle").id
    """)
    shop.drain()
    assert shop.outcome(id) == ["FAILURE", "JobFailed"]
    (job,) = shop.jobs("--arg", "order_id=8")
    assert (job["state"], "ContentDisallowed" in job["error"]) == ("failed", True)
    assert not shop.records(loaded=True)
    shop.configure(accept_content=["json", "pickle"])
    shop.cli("retry", job["id"])
    shop.drain()
    assert len(shop.records(loaded=True)) == 1


def test_tasks_are_shown_by_name_with_their_secrets_hidden(shop):
    id = shop.run("""
        app.send_task("elsewhere.task", (7, "positional-secret"), queue="other")
        show.apply_async((), {"card": "4111-1111"}, kwargsrepr="{...}", queue="other")
        add.delay(1, 2)
        log_in.apply_async((8, "hunter2-hunter2"), link_error=errback.s()).id
    """)
    worker = shop.drain("--queue", "celery")
    assert len(shop.records(task="errback", of=id)) == 1
    jobs = {job["name"]: job for job in shop.jobs()}
    assert jobs["shop.log_in"]["arguments"] == {
        "user_id": 8,
        "password": "[hidden]",
        "celery_id": id,
    }
    assert jobs["shop.log_in"]["error"] == "ValueError: [hidden] is wrong"
    assert (jobs["shop.add"]["state"], jobs["shop.add"]["arguments"]["y"]) == ("succeeded", 2)
    assert jobs["elsewhere.task"]["arguments"]["arg0"] == 7
    assert [job["name"] for job in shop.jobs("--arg", f"celery_id={id}")] == ["shop.log_in"]
    shown = json.dumps(jobs) + worker.output + shop.cli("show", jobs["shop.log_in"]["id"]).stdout
    for secret in "hunter2", "positional-secret", "4111":
        assert secret not in shown
        assert not shop.jobs(secret)


@on_one_store
def test_secrets_stay_hidden_in_maps_decorators_and_a_second_try_to_publish(shop):
    shop.run("""
        log_in.starmap([(8, "secret-of-a-map")]).delay()
        sign_up.delay("ada", "secret-behind-a-decorator")
        add.apply_async(("secret-of-argsrepr", 1), argsrepr="", queue="other")
        backend = queuekit.settings.connections.configuration().connection().backend
        def refuse_once(jobs):
            del backend.push
            raise queuekit.ConnectionFailed("It is away.")
        backend.push = refuse_once
        log_in.delay(8, "secret-of-a-second-try").id
    """)
    output = shop.drain("--queue", "celery").output
    assert len(shop.jobs("--state", "failed")) == 3
    assert "secret-" not in output + json.dumps(shop.jobs())


@pytest.mark.stores("sqlite")
def test_a_retry_does_not_wait_for_its_own_lock_on_the_queues_file(shop):
    shop.append(f"engine = create_engine({shop.project.env['DATABASE_URL']!r})")
    shop.run("""
        with engine.begin() as connection: connection.execute(text("CREATE TABLE orders (id)"))
        0
    """)
    shop.worker()
    assert shop.run("outcome(retry_in_transaction.delay())") == ["SUCCESS", "retried"]


def test_routes_priorities_and_times_apply(shop):
    shop.configure(task_routes={"shop.add": {"queue": "sums"}})
    shop.project.env["SIGNALS"] = "task_revoked"
    expired = shop.run("""
        for priority in 9, 0, 5: add.apply_async((priority, 0), priority=priority)
        add.apply_async((60, 0), countdown=3600)
        add.apply_async((70, 0), expires=0.001).id
    """)
    shop.drain()
    assert [(each["x"], each["queue"]) for each in shop.records(task="add")] == [
        (priority, "sums") for priority in (0, 5, 9)
    ]
    assert shop.app.counts("sums") == (0, 1, 0, 0)
    assert shop.outcome(expired) == ["REVOKED", "TaskRevokedError"]
    assert shop.jobs("--arg", "x=70")[0]["state"] == "expired"
    assert len(shop.records(signal="task_revoked", expired=True)) == 1


@on_one_store
def test_exchanges_route_and_priorities_can_follow_rabbitmq(shop):
    shop.configure(broker_transport_options={"larger_priority_first": True})
    queues = """
        from kombu import Exchange, Queue
        feeds = Exchange("feeds", type="topic")
        app.conf.task_queues = [Queue("news", feeds, "news.#"), Queue("celery")]
    """
    send = "add.apply_async((p, 0), exchange='feeds', routing_key='news.x', priority=p)"
    shop.run(f"{queues}    [{send}.id for p in (10, 80)]")
    assert shop.app.counts("news")[0] == 2
    shop.drain()
    assert [each["x"] for each in shop.records()] == [80, 10]
    lost = "add.apply_async((1, 1), exchange='feeds', routing_key='sport')"
    assert "No queue is bound" in shop.error(queues + "    " + lost)


def test_a_task_waits_for_the_commit_and_a_retry_does_not(shop):
    shop.worker()
    assert shop.run("""
        with engine.connect() as connection:
            connection.execute(WRITE)
            add.delay(200, 0)
            connection.rollback()
        with engine.begin() as connection:
            connection.execute(WRITE)
            sent = [add.delay(1, 2), chain(add.s(1, 1), add.s(1))()]
            sent.append(group(add.s(1, 1), add.s(1, 2))())
            sent.append(chord([add.s(1, 1), add.s(1, 2)])(total.s()))
            refused = 0
            for result in sent:
                try: result.get(timeout=1)
                except queuekit.QueueError as error: refused += "Commit first" in str(error)
        [refused, [result.get(90) for result in sent], retry_in_transaction.delay().get(90)]
    """) == [4, [3, 3, [2, 3], 5], "retried"]
    assert not {100, 200} & {each["x"] for each in shop.records(task="add")}


@on_one_store
@pytest.mark.parametrize("concurrency", [1, 3])
def test_a_soft_time_limit_raises_celerys_exception(shop, concurrency):
    shop.worker("--concurrency", concurrency)
    assert shop.run("""
        results = [softly.delay(), softly.delay(), gated.apply_async(soft_time_limit=0.2)]
        list(map(outcome, results))
    """) == [*[["SUCCESS", "cleaned up"]] * 2, ["FAILURE", "SoftTimeLimitExceeded"]]


@on_one_store
def test_a_rejected_task_is_requeued_or_fails(shop):
    shop.worker()
    assert shop.run("[outcome(reject.delay(True)), outcome(reject.delay(False))]") == [
        ["SUCCESS", "taken"],
        ["FAILURE", "Reject"],
    ]
    assert len(shop.records(task="reject")) == 3


def test_a_rate_limit_holds_in_the_queue_that_was_asked_for(shop):
    shop.run("[rated.apply_async(queue='slow').id for _ in range(11)]")
    shop.worker("--queue", "slow")
    times = [each["time"] for each in shop.wait_for(11, task="rated")]
    assert times[10] - times[0] > 1.5


@on_one_store
def test_signals_and_hooks_come_and_runners_are_replaced(shop):
    shop.configure(worker_max_tasks_per_child=2)
    once, each_runner = ["worker_ready"], ["worker_init", "worker_process_init"]
    each_task = ["task_received", "task_prerun", "task_success", "task_postrun"]
    shop.project.env["SIGNALS"] = ",".join(
        [*once, *each_runner, *each_task, "worker_process_shutdown"]
    )
    shop.run("[audited.delay().id for _ in range(5)]")
    shop.drain()
    pids = [each["pid"] for each in shop.records(task="audited")]
    assert sorted(map(pids.count, set(pids))) == [1, 2, 2]
    assert len(shop.records(hook="on_success")) == 5
    assert [each["signal"] for each in shop.records(pid=pids[0]) if "signal" in each] == [
        *each_runner,
        *once,
        *each_task,
        *each_task,
        "worker_process_shutdown",
    ]
    assert len(shop.records(signal="worker_ready")) == 1


@on_one_store
def test_a_task_can_be_dispatched_by_name(shop):
    shop.cli("dispatch", "shop.add", '{"x": 4, "y": 5}', "--no-check")
    shop.drain()
    assert len(shop.records(task="add", x=4)) == 1


@on_one_store
def test_tasks_run_in_a_fake_queue_and_on_the_sync_connection(shop):
    assert shop.run("""
        from queuekit.testing import FakeQueue
        with FakeQueue() as queue:
            result = chain(add.s(1, 2).set(countdown=3600), flaky.si(1))()
            queue.assert_dispatched("shop.add", {"x": 1})
            runs = [run.name for run in queue.drain()]
        queuekit.configure(connection="sync")
        [runs, result.get(5), add.delay(2, 2).get(5)]
    """) == [["shop.add", "shop.flaky", "shop.flaky"], 1, 4]
    assert not shop.app.backend.counts()

"""Crashes, kills and revocations: no result stays pending, and no task starts twice unasked."""

import random
import signal
from collections import Counter

import pytest

from tests.support import wait_until

LOST = ["FAILURE", "WorkerLostError"]
REVOKED = ["REVOKED", "TaskRevokedError"]


def states(shop, name):
    return [job["state"] for job in shop.jobs("--name", name)]


def test_after_a_workers_death_only_acks_late_runs_again(shop):
    early, late = shop.run("[gated.apply_async(link_error=errback.s()).id, gated_late.delay().id]")
    worker = shop.worker("--concurrency", 2, lease=1)
    shop.wait_for(2)
    worker.kill()
    shop.app.open()
    shop.worker(lease=5)
    assert (shop.outcome(early), shop.outcome(late)) == (LOST, ["SUCCESS", 1])
    assert [len(shop.records(task=name)) for name in ("gated", "gated_late")] == [1, 2]
    shop.wait_for(1, task="errback", of=early)
    wait_until(lambda: shop.jobs("--state", "failed"))
    shop.cli("retry", "--all")
    wait_until(lambda: shop.run(f"app.AsyncResult({early!r}).state") == "SUCCESS")
    assert len(shop.records(task="errback")) == 1


def test_a_crash_or_a_time_limit_fails_the_result_and_what_follows(shop):
    shop.worker()
    assert shop.run("""
        results = [crash.delay(), crash_late.delay(), limited.delay()]
        results.append(chord([add.s(1, 1), gated.si().set(time_limit=0.3)])(total.s()))
        list(map(outcome, results))
    """) == [LOST, LOST, ["FAILURE", "TimeLimitExceeded"], ["FAILURE", "ChordError"]]
    starts = Counter(each["task"] for each in shop.records())
    assert starts == {"crash": 1, "crash_late": 3, "limited": 1, "gated": 1, "add": 1}


@pytest.mark.stores("redis")
def test_a_task_that_had_ended_before_the_crash_keeps_its_end(shop):
    shop.worker()
    assert shop.run("""
        results = [audited.delay(dies=True), audited.delay(retries=1)]
        results.append(chord([add.s(1, 1), audited.s(dies=True)])(total.s()))
        list(map(outcome, results))
    """) == [["SUCCESS", 7], ["SUCCESS", 7], ["SUCCESS", 9]]
    shop.app.wait_until_empty()
    assert Counter(each.get("task") for each in shop.records())["audited"] == 4
    assert len(shop.records(task="total")) == 1


@pytest.mark.parametrize("dies", [False, True])
def test_a_frozen_chord_calls_back_once_each_time_it_is_applied(shop, dies):
    """No worker runs during a send, because Celery ignores a member that ends before it is over."""
    shop.run(f"""
        import pickle
        frozen = chord([add.s(1, 1), audited.s(dies={dies})], total.s())
        frozen.freeze()
        open("frozen.pickle", "wb").write(pickle.dumps(frozen))
    """)
    for times in (1, 2):
        shop.run("""
            import pickle
            frozen = pickle.load(open("frozen.pickle", "rb"))
            for member in frozen.tasks:  # Celery would keep the earlier success.
                app.AsyncResult(member.id).forget()
            frozen.apply_async().id
        """)
        shop.drain()
        assert len(shop.records(task="total")) == times


@pytest.mark.stores("redis")
def test_a_shutdown_waits_unless_it_is_given_a_grace(shop):
    id = shop.run("gated.delay().id")
    worker = shop.worker("--grace", 0.1)
    shop.wait_for(1)
    assert worker.stop() == 0
    worker = shop.worker()
    assert shop.outcome(id) == LOST

    id = shop.run("gated.delay().id")
    shop.wait_for(2)
    worker.signal(signal.SIGTERM)
    worker.wait_for_output("as long as they need")
    shop.app.open()
    assert (worker.wait(), shop.outcome(id)) == (0, ["SUCCESS", 1])


@pytest.mark.stores("redis")
def test_what_a_cut_off_task_has_sent_is_completed_and_not_failed(shop):
    shop.worker()
    assert shop.run("""
        results = [fan_out.delay(), retry_then_hang.apply_async(link_error=errback.s())]
        list(map(outcome, results))
    """) == [["SUCCESS", [0, 1, 2, 3]], ["SUCCESS", "retried"]]
    shop.wait_for(1, task="retry_then_hang")
    assert not shop.records(task="errback")


@pytest.mark.stores("postgres")
def test_a_chain_goes_on_after_an_outage_between_its_steps(own_store, make_shop):
    shop = make_shop(own_store.env)
    id = shop.run("chain(gated.s(), add.s(1))().id")
    worker = shop.worker(lease=120)
    shop.wait_for(1)
    own_store.server.stop()
    shop.app.open()
    worker.wait_for_output("keeps trying")
    own_store.server.start()
    assert shop.outcome(id) == ["SUCCESS", 2]
    assert len(shop.records(task="add")) == 1


def test_a_revoked_task_never_runs(shop):
    shop.project.env["SIGNALS"] = "task_revoked"
    ids = shop.run("""
        ready, later = add.delay(1, 0), add.apply_async((2, 0), countdown=86400)
        steps = chain(total.s([3]), add.s(0))()
        many = group(add.s(n, 0) for n in range(4, 7))()
        for each in ready, later, steps, many: each.revoke()
        app.control.revoke("not sent yet")
        add.apply_async((7, 0), task_id="not sent yet")
        assert ready.state == "REVOKED"
        [ready.id, later.id, steps.id, "not sent yet", *(each.id for each in many.results)]
    """)
    assert states(shop, "shop.add").count("cancelled") == 5
    shop.worker()
    shop.wait_for(7, signal="task_revoked")
    shop.app.wait_until_empty()
    assert shop.run(f"[outcome(app.AsyncResult(id)) for id in {ids}]") == [REVOKED] * 7
    assert states(shop, "shop.add") == ["cancelled"] * 7
    assert not shop.records(task="add")


def test_a_running_task_is_stopped_only_by_terminate(shop):
    spared, stopped = shop.run("[gated.delay().id, gated.delay().id]")
    shop.worker("--processes", 2)
    shop.wait_for(2)
    shop.run(f"[app.control.revoke({spared!r}), app.control.revoke({stopped!r}, terminate=True)]")
    assert shop.outcome(stopped) == REVOKED
    shop.app.open()
    assert shop.outcome(spared) == ["SUCCESS", 1]


@pytest.mark.stores("redis")
def test_a_cancel_by_queuekit_reaches_the_result_and_the_chord(shop):
    id = shop.run("chord([add.s(1, 1), gated.si()])(total.s()).id")
    shop.cli("cancel", shop.jobs("--name", "gated")[0]["id"])
    shop.worker()
    assert shop.outcome(id) == ["FAILURE", "ChordError"]


@pytest.mark.stores("redis", "postgres")
@pytest.mark.thorough("redis", "postgres")
def test_ten_thousand_tasks_with_chords_through_killed_workers(shop):
    """A tenth of the members have no acks_late, so some chords fail and most succeed."""
    chords = shop.run("""
        def members(n): return [(add if n % 10 == 0 else add_late).s(n, k) for k in range(9)]
        results = [chord(members(n))(total.s()) for n in range(1000)]
        [(each.id, [member.id for member in each.parent.results]) for each in results]
    """)
    dice, kills = random.Random(15), 0
    while (done := len(shop.records())) < 9000:
        worker = shop.worker("--processes", 2, "--quiet", lease=2)
        shop.wait_for(min(done + dice.randrange(400, 1200), 9000) - 1, 90)
        worker.kill()
        kills += 1
        if done == len(shop.records()):
            break
    shop.worker("--quiet", lease=10)
    wait_until(lambda: shop.app.counts("celery")[:3] == (0, 0, 0), 120)
    wait_until(lambda: shop.app.backend.counts().keys() <= {"celery"})
    shop.project.write(
        "ids.txt", " ".join(id for last, members in chords for id in (last, *members))
    )
    results = shop.run("""
        ids = open("ids.txt").read().split()
        metas = zip(ids, map(app.backend.get_task_meta, ids))
        {id: (meta["status"], str(meta["result"])) for id, meta in metas}
    """)
    assert kills >= 5
    assert {state for state, _ in results.values()} <= {"SUCCESS", "FAILURE"}
    starts = Counter(each["id"] for each in shop.records() if each["task"] != "add_late")
    assert max(starts.values()) == 1
    failed = {job["arguments"]["celery_id"] for job in shop.jobs("--state", "failed")}
    for n, (last, members) in enumerate(chords):
        lost = {id for id in members if results[id][0] == "FAILURE"}
        assert lost <= failed
        assert results[last] == ["SUCCESS", str(9 * n + 36)] or lost or last in failed
    assert sum(results[last][0] == "SUCCESS" for last, _ in chords) > 500

"""Fills a store with format 1's own code, around a worker that the test starts and kills.

Every label runs exactly once in the end, unless it begins with `never`.
"""

import json
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import ledger
from queuekit.producer.call import envelope
from queuekit.tracking import concluding, history, removing, schedules, tallies
from queuekit.tracking.results import Result
from shop import adds, broken, counts, in_line, later, now, stuck, unique, yearly

import queuekit
from queuekit import batch, chain
from queuekit.contracts.spec import read_headers
from queuekit.contracts.workflow import WORKFLOW_QUEUE, Opening, launch_members, part_id
from queuekit.contracts.workflow import Step as StepNode
from queuekit.errors import ConnectionFailed
from queuekit.settings.connections import configuration

store = configuration().connection().backend
real_push = type(store).push
ids, labels = {}, []


class Killed(BaseException):
    pass


def call(job, label, *more):
    labels.append(label)
    return job.bind(label, *more)


def send(name, work):
    handle = work.dispatch()
    ids[name] = [step.id for step in getattr(handle, "steps", [handle])]
    return handle


def wait_until(condition):
    while not condition():
        time.sleep(0.02)


def stored(label):
    jobs = (job for state in ("ready", "failed") for q in ("default", "later")
            for job in store.browse(q, state, 0, 1000))  # fmt: skip
    return next(job for job in jobs if f'"{label}"'.encode() in job.payload)


def succeed(label):
    """What a worker does between a job's end and its deletion."""
    job = stored(label)
    ledger.record(ran=label)
    result = Result(job.name, job.queue, "succeeded", json.dumps(label).encode())
    with suppress(Killed):
        concluding.conclude(store, [concluding.Ending(job.id, read_headers(job.headers), result)])


def callbacks(name, then=later):
    return {"then": call(then, f"{name}.then"), "finally_": call(later, f"{name}.finally")}


def before_the_worker():
    for days in 400, 0:
        schedules.dispatch_due(store, yearly.handler.spec, time.time() - days * 86400)
    labels.append("tick")
    send("result", call(now, "result"))
    send("failed", call(broken, "failed"))
    send("leased", call(stuck, "leased"))
    send("cancelled lease", chain(call(stuck, "never.leased"), call(now, "never.after")))
    send(
        "chain", chain(call(now, "c1"), call(later, "c2"), chain(call(now, "c3"), call(now, "c4")))
    )
    send("failed chain", chain(call(broken, "f1"), call(now, "f2")))
    for label in "line1", "line2":
        chain(call(in_line, label), call(now, f"{label}.next")).dispatch()
    send("closed", batch([call(now, "closed.m")], then=call(now, "closed.then")))
    send("half", batch([call(now, "h1"), call(later, "h2")], then=counts.bind("half.then")))
    labels.append("half.then of 2")
    members = [call(adds, "a", False), call(adds, "b", True)]
    labels.extend(["a.now", "a.later", "b.now", "b.later"])
    send("added", batch(members, **callbacks("added")))
    members = [call(broken, "r1"), call(now, "r2")]
    send("retried", batch(members, catch=call(now, "retried.catch"), **callbacks("retried")))
    members = [call(broken, "never.forgotten"), call(later, "g2")]
    send("forgotten", chain(batch(members, then=call(now, "never.then")), call(now, "never.next")))
    inner = batch([call(now, "n1"), chain(call(now, "n2"), call(later, "n3"), call(now, "n4"))])
    last = batch([call(now, "n6"), chain(call(now, "n7"), call(now, "n8"))], **callbacks("last"))
    outer = batch([chain(inner, call(now, "n5"))], then=chain(call(now, "t1"), call(now, "t2")))
    send("nested", chain(outer, last, call(now, "n9")))
    members = [call(stuck, "never.member"), chain(call(now, "s1"), call(later, "never.s2"))]
    ends = {"then": call(now, "never.stopped"), "finally_": call(now, "stopped.finally")}
    send("stopped", batch(members, **ends))
    send("unsent", batch([call(later, "u1")], **callbacks("unsent")))
    send("removed", batch([call(later, "never.removed"), call(later, "v2")]))
    send("unpacked", batch([call(later, "p1")], then=counts.bind("unpacked.then")))
    labels.append("unpacked.then of 2")
    members = [chain(call(now, "k1"), call(later, "never.k2"), call(now, "never.k3"))]
    send("to cancel", batch([batch([*members, call(later, "never.k4")])]))


def is_halfway():
    """Only the four jobs that hang, the ordered group and the four failures are left."""
    before, found = ledger.FILE.exists() and ledger.FILE.read_text(), store.counts()
    if not before or before.count("hanging") < 4 or WORKFLOW_QUEUE in found:
        return False
    own = found["default"]
    return (own.ready, own.delayed, own.running, own.failed) == (1, 1, 4, 4)


def after_the_worker():
    queuekit.find(ids["cancelled lease"][0]).cancel()
    queuekit.find_batch(ids["stopped"][0]).cancel()
    store.remove("default", "failed", [stored("never.forgotten").id])
    send("delayed", later.options(delay=3600).bind("never.delayed"))
    send("unique", call(unique, "unique"))
    send("large", chain(later.bind("x" * 100_000), call(now, "after large")))
    labels.append("x" * 100_000)
    send("unopened", batch([call(now, "o1"), batch([call(later, "o2")])], **callbacks("unopened")))
    send("empty", batch([], then=call(now, "empty.then")))
    send("paused", now.options(queue="paused").bind("never.paused"))
    store.pause("paused", None)
    history.add(store, {("default", "old"): history.Figures(done=7)}, time.time())


def as_if_workers_had_died():
    send("marked", chain(call(later, "m1"), call(later, "m2")))
    succeed("m1")
    send("unmarked", chain(call(later, "w1"), call(later, "w2"), call(now, "w3")))
    with patch.object(concluding, "advance", side_effect=Killed):
        succeed("w1")

    def push_one(store, jobs):
        store.push(jobs[:1])
        raise Killed

    members = [call(later, "q2"), call(later, "q3")]
    send("torn", chain(call(later, "q1"), batch(members, then=call(now, "torn.then"))))
    with patch.object(concluding, "_push", push_one):
        succeed("q1")
    push = concluding._push
    with patch.object(concluding, "_push", lambda s, j: push_one(s, j) if j else push(s, j)):
        succeed("u1")
    with patch.object(removing, "_finish"):
        removing.withdraw(store, [stored("never.removed")])
    # A member has pushed the opening of an added part, and has not yet counted it.
    id, part, added = ids["unpacked"][0], part_id("f" * 24, 1), call(later, "p2")
    node = StepNode(envelope(part[:24] + "00000001", added.route.target, added.payload))
    store.push(
        [Opening(id, part, 1, jobs=launch_members([node], id, part, (), once=True)).as_job()]
    )
    assert not tallies.read(store, [id])[id][0].added


def while_the_store_is_down():
    with patch.object(type(store), "push", autospec=True, side_effect=fail_unless_spare):
        send("outbox", chain(call(now, "z1"), batch([call(now, "z2")], then=call(now, "z3"))))
        send("outbox batch", batch([call(now, "z4"), call(later, "z5")], then=call(now, "z6")))
        send("outbox job", call(now, "z7"))
        assert send("outbox cancelled", call(now, "never.z8")).cancel()


def fail_unless_spare(backend, jobs):
    if backend is store:
        raise ConnectionFailed("It is down.")
    return real_push(backend, jobs)


before_the_worker()
print("Start a worker")
wait_until(lambda: is_halfway() and is_halfway())
print("Kill it")
wait_until(Path("killed").exists)
after_the_worker()
as_if_workers_had_died()
while_the_store_is_down()
ids["labels"] = sorted(label for label in labels if not label.startswith("never"))
Path("ids.json").write_text(json.dumps(ids))

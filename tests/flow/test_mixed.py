"""Keys, limits, retries, cancelling, expiry and transactions at random, through a move.

For more seeds than the usual two, set `MIXED_SEEDS` to their number.
"""

import os
import random
import time

import pytest
from sqlalchemy.orm import Session

import queuekit
from queuekit.admin.moving import jobs_in, move
from queuekit.settings.connections import configuration
from tests.backends.sql import engine_of
from tests.flow.mixed_rules import RULES, Evidence, Sent
from tests.support import wait_until

STEPS = 60
WITHOUT_A_KEY = "plain", "ordered", "pair", "rated"


class Producer:
    def __init__(self, seed, seen, engine):
        self.random, self.seen, self.engine = random.Random(seed), seen, engine
        self.number = 0

    def run(self, steps=STEPS):
        for _ in range(steps):
            ways = self.dispatch, self.transact, self.cancel
            self.random.choices(ways, (6, 3, 1))[0]()
            time.sleep(self.random.choice((0, 0, 0.002, 0.03)))

    def dispatch(self):
        choose, jobs = self.random.choice, self.seen.jobs
        kind, key, n = choose(list(jobs.KINDS)), choose("abc"), len(self.seen.sent)
        failures = choose((0, 0, 0, 0, 1, 1, 2, jobs.ATTEMPTS))
        expires = choose((None, None, None, 0.05)) if kind in WITHOUT_A_KEY else None
        job = jobs.JOBS[kind].options(expires=expires) if expires else jobs.JOBS[kind]
        at, handle = time.time(), job.dispatch(key, n, choose((0, 0, 0, 0.02, 0.1)), failures)
        self.seen.sent.append(Sent(kind, key, n, failures, self.number, at, expires, handle))
        return self.seen.sent[-1]

    def transact(self):
        commits = self.random.random() < 0.7
        with Session(self.engine) as session:
            session.begin()
            session.connection()
            for _ in range(self.random.randint(1, 4)):
                self.dispatch().is_committed = commits
            session.commit() if commits else session.rollback()

    def cancel(self):
        recent = self.seen.committed(*WITHOUT_A_KEY)[-8:]
        if recent and queuekit.find((sent := self.random.choice(recent)).handle.id).cancel():
            sent.cancelled_at = sent.cancelled_at or time.time()


@pytest.mark.stores("sqlite", "postgres", "mariadb")
@pytest.mark.parametrize("seed", range(int(os.environ.get("MIXED_SEEDS", 2))))
def test_every_rule_holds(store, beside_redis, make_app, install, seed):
    old, new = ("redis", "database") if seed % 2 else ("database", "redis")
    app = make_app(beside_redis | {"QUEUE_CONNECTION": old})
    seen = Evidence(install(app, source="mixed_jobs.py"))

    def start_workers(connection):
        env = {"QUEUE_CONNECTION": connection}
        workers = [app.worker("--concurrency", slots, env=env) for slots in (2, 8)]
        for worker in workers:
            worker.wait_for_output("jobs")
        return workers

    def backend(name):
        return configuration().connection(name).backend

    def move_all():
        move(backend(old), backend(new), None, lambda *_: None)

    with engine_of(store.env["DATABASE_URL"]) as engine:
        producer = Producer(f"{store.name} {seed}", seen, engine)
        workers = start_workers(old)
        producer.run()
        # These are the steps of docs/moving.md, with dispatches between all of them.
        assert [worker.stop() for worker in workers] == [0, 0]
        stopped_at = time.time()
        producer.run(STEPS // 4)
        move_all()
        producer.run(STEPS // 4)
        seen.without_workers = stopped_at, time.time()
        start_workers(new)
        producer.run(STEPS // 4)
        queuekit.configure(**app.project.env | {"QUEUE_CONNECTION": new})
        producer.number += 1
        producer.run(STEPS // 2)
        move_all()
        producer.run(STEPS // 2)

    def unfinished():
        counts = jobs_in(backend(new), None).values()
        return sum(each.ready + each.delayed + each.waiting + each.running for each in counts)

    assert not jobs_in(backend(old), None)
    wait_until(lambda: not unfinished(), 120, lambda: str(backend(new).counts()))
    seen.runs = sorted(app.records(), key=lambda run: run["began"])
    assert {run["store"] for run in seen.runs} == {old, new}
    for rule in RULES:
        rule(seen)

"""Copied into a test's project as `jobs`: one job for each kind of key and limit."""

import os
import time

import ledger

from queuekit import current_job, job

ATTEMPTS, PAIR, RATE, RATE_SECONDS = 3, 2, 5, 0.3

KINDS = {
    "plain": {},
    "unique": {"unique": "{key}"},
    "held": {"unique": "{key}", "unique_until": "finished"},
    "debounced": {"unique": "{key}", "debounce": 0.03},
    "ordered": {"group": "order:{key}", "ordered": True},
    "pair": {"group": "pair:{key}", "concurrency": PAIR},
    "rated": {"group": "api", "rate": f"{RATE}/{RATE_SECONDS}s"},
    "unique_pair": {"unique": "{n}", "group": "pair:{key}", "concurrency": PAIR},
}


def define(kind):
    def run(key: str, n: int, seconds: float, failures: int):
        now, began = current_job(), time.time()
        time.sleep(seconds)
        fails = now.attempt <= failures
        store = os.environ["QUEUE_CONNECTION"]
        ledger.record(kind=kind, key=key, n=n, id=now.id, began=began, failed=fails, store=store)
        if fails:
            raise ValueError("as planned")

    return job(name=f"jobs.{kind}", max_attempts=ATTEMPTS, backoff=0.02, **KINDS[kind])(run)


JOBS = {kind: define(kind) for kind in KINDS}

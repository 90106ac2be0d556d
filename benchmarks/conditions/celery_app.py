"""Copied into a project. Only its broker's URL differs between Celery's worker and queuekit's."""

import os
import time

import ledger
from celery import Celery, signals

import queuekit.celery  # noqa: F401

app = Celery("shop", broker=os.environ["BROKER"])
app.conf.update(task_ignore_result=True, task_acks_late=os.environ["ACKS"] == "late")
times: list[float] = []


@app.task
def empty(number: int) -> None:
    times.append(time.time())


@signals.worker_shutdown.connect
@signals.worker_process_shutdown.connect
def report(**_: object) -> None:
    if times:
        ledger.record(jobs=len(times), first=times[0], last=times[-1])
        times.clear()


def send(count: int) -> float:
    """Returns the calls of `delay()` a second, after the first one has connected."""
    empty.delay(0)
    began = time.monotonic()
    for number in range(1, count):
        empty.delay(number)
    return (count - 1) / (time.monotonic() - began)

"""A Celery application, which each test copies into its project. `OPTIONS` adds settings."""

import json
import os
import signal
import time
from functools import wraps
from pathlib import Path

from celery import Celery, Task, group, signals
from celery.exceptions import Reject, SoftTimeLimitExceeded
from ledger import record
from sqlalchemy import create_engine, text

import queuekit.celery

app = Celery("shop", broker="queuekit://", backend=os.environ.get("RESULTS"))
app.conf.update(json.loads(os.environ.get("OPTIONS", "{}")))
engine = create_engine("sqlite:///shop.db")
WRITE = text("INSERT INTO orders VALUES (1)")
with engine.begin() as connection:
    connection.execute(text("CREATE TABLE IF NOT EXISTS orders (id)"))


def started(task, **fields):
    record(task=task.name.removeprefix("shop."), id=task.request.id, **fields)


@app.task(bind=True)
def add(self, x, y):
    started(self, x=x, queue=self.request.delivery_info["routing_key"])
    return x + y


@app.task(bind=True, acks_late=True)
def add_late(self, x, y):
    started(self)
    return x + y


@app.task(bind=True)
def total(self, numbers):
    started(self)
    return sum(numbers)


@app.task
def show(*args, **kwargs):
    return repr((args, kwargs))


@app.task
def log_in(user_id, password):
    raise ValueError(f"{password} is wrong")


@app.task(bind=True)
def errback(self, id):
    started(self, of=id)


@app.task(bind=True, autoretry_for=(KeyError,), default_retry_delay=0, max_retries=2)
def flaky(self, failures):
    started(self)
    if self.request.retries < failures:
        raise KeyError("not yet")
    return self.request.retries


@app.task(bind=True)
def retry_in_transaction(self):
    if not self.request.retries:
        with engine.begin() as connection:
            connection.execute(WRITE)
            add.delay(100, 0)
            raise self.retry(countdown=0)
    return "retried"


@app.task(bind=True)
def replaced(self):
    return self.replace(add.s(1, 2) | add.s(3))


@app.task(bind=True, acks_late=True)
def reject(self, requeue):
    started(self)
    if not self.request.delivery_info["redelivered"]:
        raise Reject("no", requeue=requeue)
    return "taken"


def wait_at_gate(task):
    started(task)
    while not Path("gate.open").exists():
        time.sleep(0.01)
    return 1


gated = app.task(wait_at_gate, bind=True, name="shop.gated")
gated_late = app.task(wait_at_gate, bind=True, name="shop.gated_late", acks_late=True)
limited = app.task(wait_at_gate, bind=True, name="shop.limited", time_limit=0.3)


@app.task(bind=True, soft_time_limit=0.2)
def softly(self):
    try:
        wait_at_gate(self)
    except SoftTimeLimitExceeded:
        return "cleaned up"


def die(task):
    started(task)
    os.kill(os.getpid(), signal.SIGKILL)


crash = app.task(die, bind=True, name="shop.crash")
crash_late = app.task(die, bind=True, name="shop.crash_late", acks_late=True)


@app.task(bind=True, rate_limit="5/s")
def rated(self):
    started(self)


class Audited(Task):
    def on_success(self, value, id, args, kwargs):
        record(hook="on_success")
        if kwargs.get("dies"):
            os.kill(os.getpid(), signal.SIGKILL)

    def on_retry(self, *_):
        os.kill(os.getpid(), signal.SIGKILL)


@app.task(bind=True, base=Audited)
def audited(self, dies=False, retries=0):
    started(self)
    if self.request.retries < retries:
        raise self.retry(countdown=0)
    return 7


@app.task(bind=True, acks_late=True)
def fan_out(self):
    """The first run dies when it has sent half of its group."""

    def die_at_half(body, **_):
        if body[0][0] == 2 and not (marker := Path("died")).exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    signals.before_task_publish.connect(die_at_half)
    return self.replace(group(add.s(n, 0) for n in range(4)))


class SlowToRetry(Task):
    def on_retry(self, *_):
        wait_at_gate(self)


@app.task(bind=True, base=SlowToRetry, time_limit=0.5)
def retry_then_hang(self):
    if not self.request.retries:
        raise self.retry(countdown=1)
    return "retried"


def with_database(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function("database", *args, **kwargs)

    return wrapper


@app.task
@with_database
def sign_up(database, user, password):
    raise ValueError(f"{password} is too short")


@queuekit.job
def native():
    add.delay(5, 5)


def note_signal(signal, **details):
    record(signal=signal.name, expired=details.get("expired"))


for name in filter(None, os.environ.get("SIGNALS", "").split(",")):
    getattr(signals, name).connect(note_signal)

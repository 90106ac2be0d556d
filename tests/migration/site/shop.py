"""Jobs that both releases can run. The old worker serves only the default queue."""

import os
import threading

import ledger

from queuekit import current_batch, job

IS_OLD = "IS_OLD" in os.environ


def run(label):
    ledger.record(ran=label)
    return label


def hang(label):
    if IS_OLD:
        ledger.record(hanging=label)
        threading.Event().wait()


@job(keep_result=3600)
def now(label: str) -> str:
    return run(label)


@job(queue="later", keep_result=3600)
def later(label: str) -> str:
    return run(label)


@job(max_attempts=1, keep_result=3600)
def broken(label: str) -> str:
    if IS_OLD:
        raise KeyError(label)
    return run(label)


@job(keep_result=3600)
def stuck(label: str) -> str:
    hang(label)
    return run(label)


@job
def adds(label: str, hangs: bool) -> None:
    current_batch().add([now.bind(f"{label}.now"), later.bind(f"{label}.later")])
    if hangs:
        hang(label)
    run(label)


@job(queue="later")
def counts(label: str) -> None:
    run(f"{label} of {current_batch().progress().total}")


@job(queue="later", unique=True)
def unique(label: str) -> None:
    run(label)


@job(group="line", ordered=True, backoff=3600)
def in_line(label: str) -> None:
    if IS_OLD:
        raise KeyError(label)
    run(label)


@job(queue="later", cron="0 0 1 1 *")
def yearly() -> None:
    run("tick")

"""Copied into a test's project as `flows`, which the test imports too."""

import asyncio
import os
import signal
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import ledger

from queuekit import Fail, batch, chain, current_batch, current_job, job


def is_open(gate):
    return Path(__file__).with_name(f"{gate}.open").exists()


@job
def mark(name: str):
    ledger.record(name=name)


@job
async def amark(name: str):
    ledger.record(name=name)


@job
def report(name: str):
    ledger.record(name=name, progress=current_batch().progress(), status=current_batch().status())


@job(max_attempts=1)
def fails(name: str, until: str = "never"):
    ledger.record(name=name, id=current_job().id)
    if not is_open(until):
        raise ValueError(f"{name} went wrong")


@job
def dies(name: str, times: int = 99):
    ledger.record(name=name)
    if current_job().attempt <= times:
        os.kill(os.getpid(), signal.SIGKILL)


@job(keep_result=600)
def waits(name: str, gate: str = "gate", heeds: bool = True) -> str:
    me = current_job()
    ledger.record(name=name)
    me.progress(me.attempt, 10)
    while not (is_open(gate) or (heeds and me.cancelled)):
        time.sleep(0.01)
    ledger.record(ended=name, cancelled=me.cancelled)
    return name


@job(keep_result=600)
async def awaits(name: str) -> str:
    ledger.record(name=name)
    while not current_job().cancelled:
        await asyncio.sleep(0.01)
    raise ValueError("an error after a cancel is not retried")


@job
def reports_for_ever():
    ledger.record(name="reporting")
    while True:
        current_job().progress(current_job().attempt, 10)
        time.sleep(0.01)


@job(backoff=0)
def tree(name: str, depth: int):
    """Adds its children, and does so again in a second attempt."""
    if depth:
        current_batch().add([tree.bind(f"{name}0", depth - 1), atree.bind(f"{name}1")])
        if current_job().attempt == 1:
            raise ValueError("once")
    ledger.record(name=name)


@job
async def atree(name: str):
    nested = chain(mark.bind(f"{name}a"), batch([mark.bind(f"{name}b")]))
    await current_batch().aadd([nested])
    for _ in range(2):
        await current_batch().aadd([mark.bind(f"{name}twice")])


@job
def cancels_batch():
    assert current_batch().cancel()


@dataclass
class Invoice:
    total: Decimal
    at: datetime
    lines: tuple[int, ...]


INVOICE = Invoice(Decimal("1.10"), datetime(2020, 1, 2, tzinfo=UTC), (1, 2))


@job(keep_result=600)
def invoice() -> Invoice:
    return INVOICE


@job(keep_result=600)
async def ainvoices() -> dict[str, Invoice]:
    return {"a": INVOICE}


@job(keep_result=600)
def unkeepable():
    return object()


@job(keep_result=600)
def flaky_result(until: str) -> int:
    if not is_open(until):
        raise Fail("no stock")
    return 7


@job(keep_result=600, timeout=0.05, max_attempts=1)
async def overdue() -> None:
    await asyncio.sleep(600)


@job(keep_result=0.05)
def fleeting() -> int:
    ledger.record(name="fleeting")
    return 1


@job(unique=True)
def unique(n: int):
    pass


@job(group="tenant:{tenant}", concurrency=1)
def grouped(tenant: int):
    pass


@job(keep_result=600)
def echo(value):
    return value


@job
def make_invoice(lines: int) -> Invoice:
    return Invoice(INVOICE.total, INVOICE.at, tuple(range(lines)))


@job(keep_result=600, group="lines:{extra}", concurrency=1)
async def count_lines(invoice: Invoice, extra: int = 0) -> int:
    return len(invoice.lines) + extra


@job(keep_result=600)
def sum_totals(invoices: list[Invoice | None]) -> list[Decimal | None]:
    return [each and each.total for each in invoices]


@job
def text_of(size: int) -> str:
    return "x" * size


@job(expires=0.05, keep_result=600)
def urgent(name: str):
    ledger.record(name=name)


@job(unique=True, unique_until="finished")
def exclusive(gate: str):
    ledger.record(name="exclusive", id=current_job().id)
    while not is_open(gate):
        time.sleep(0.01)
    ledger.record(ended="exclusive", id=current_job().id)


@job(connection="other")
def alarm():
    ledger.record(name="alarm")


@job(max_attempts=1, on_failure=alarm)
def alarming():
    raise ValueError("it went wrong")


@job(keep_result=600)
def bulky(size: int) -> str:
    return "x" * size

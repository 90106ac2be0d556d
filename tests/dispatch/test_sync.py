import asyncio
import threading
from decimal import Decimal

import pytest

from queuekit import ConfigError, InvalidJob, dispatch_by_name, dispatch_many, job
from queuekit.settings.connections import configuration

pytestmark = pytest.mark.usefixtures("sync")


def test_a_job_runs_at_once_on_a_copy_of_its_arguments(root):
    seen = []

    @job
    def total(prices: list[Decimal]):
        seen.append((prices.pop(), threading.current_thread()))

    prices = [Decimal("1.10")]
    total.options(delay=3600).dispatch(prices)
    dispatch_by_name(total.name, {"prices": ["1.10"]})
    assert seen == [(prices[0], threading.current_thread())] * 2
    assert not (root / "queuekit.db").exists()


def test_sync_and_async_handlers_run_from_sync_and_async_code():
    seen = []

    @job
    def plain(n: int):
        asyncio.run(asyncio.sleep(0))
        seen.append(n)

    @job
    async def awaited(n: int):
        await asyncio.sleep(0)
        seen.append(n)

    async def main():
        await plain.adispatch(3)
        await awaited.adispatch(4)
        awaited.dispatch(5)

    dispatch_many([plain.bind(1), awaited.bind(2)])
    asyncio.run(main())
    assert seen == [1, 2, 3, 4, 5]


def test_an_exception_propagates_without_a_retry():
    seen = []

    @job(max_attempts=5)
    def broken(n: int):
        seen.append(n)
        raise KeyError(n)

    with pytest.raises(KeyError):
        dispatch_many(map(broken.bind, [1, 2]))
    with pytest.raises(KeyError):
        asyncio.run(broken.adispatch(3))
    assert seen == [1, 3]


def test_a_name_or_arguments_that_this_process_cannot_run():
    @job(name="shop.send")
    def send(order_id: int): ...

    with pytest.raises(InvalidJob, match=r"Did you mean shop\.send"):
        dispatch_by_name("shop.sned")
    with pytest.raises(InvalidJob, match="order_id"):
        dispatch_by_name("shop.send", {"order_id": "x"})


def test_it_has_no_store():
    with pytest.raises(ConfigError, match="has no store"):
        _ = configuration().connection().backend

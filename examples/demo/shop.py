"""A shop's background jobs. Run as a script, it dispatches a few."""

import asyncio
from decimal import Decimal

from queuekit import current_job, dispatch_many, job


@job(queue="mail")
def send_receipt(order_id: int, total: Decimal) -> None:
    print(f"Receipt for order {order_id}: ${total}")


@job(backoff=0)  # retry at once, so that the demo need not wait
async def charge_card(order_id: int) -> None:
    await asyncio.sleep(0.05)
    if current_job().attempt == 1:
        raise ConnectionError("the bank did not answer")
    print(f"Charged order {order_id} on attempt {current_job().attempt}")


@job(max_attempts=1)
def ship(order_id: int, address: str) -> None:
    if not address:
        raise ValueError(f"order {order_id} has no address")
    print(f"Shipped order {order_id} to {address}")


if __name__ == "__main__":
    dispatch_many(send_receipt.bind(n, n * Decimal("9.50")) for n in (1, 2, 3))
    charge_card.dispatch(1)
    ship.dispatch(2, address="")
    send_receipt.options(delay=3600).dispatch(4, Decimal("38.00"))

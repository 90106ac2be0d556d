"""queuekit with a job that takes three small pydantic models, each of them new."""

from datetime import date

from pydantic import BaseModel

import queuekit
from benchmarks.adapters.queuekit import unfinished

__all__ = ["bulk", "unfinished"]


class Customer(BaseModel):
    id: int
    email: str


class Item(BaseModel):
    name: str
    count: int
    price: float


class Delivery(BaseModel):
    city: str
    day: date
    is_express: bool = False


@queuekit.job
def order(customer: Customer, item: Item, delivery: Delivery) -> None:
    pass


def bulk(numbers: range) -> None:
    queuekit.dispatch_many(
        order.bind(
            Customer(id=number, email="ada@example.com"),
            Item(name="tea", count=number, price=4.5),
            Delivery(city="Lyon", day=date(2030, 1, 2)),
        )
        for number in numbers
    )

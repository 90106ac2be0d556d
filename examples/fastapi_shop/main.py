from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException
from jobs import send_receipt
from models import Base, Order, Session, engine
from pydantic import BaseModel, Field
from sqlalchemy.ext.asyncio import AsyncSession


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    yield
    await engine.dispose()


async def transaction() -> AsyncIterator[AsyncSession]:
    """Commits if the endpoint returns, and rolls back if it raises."""
    async with Session.begin() as session:
        yield session


# With this scope the commit comes before the response, so a 201 means that the order is stored.
Transaction = Annotated[AsyncSession, Depends(transaction, scope="function")]

app = FastAPI(lifespan=lifespan)


class Purchase(BaseModel):
    email: str = Field(max_length=254)
    item: str = Field(max_length=100)
    card: str


@app.post("/orders", status_code=201)
async def place_order(purchase: Purchase, session: Transaction) -> dict[str, int]:
    order = Order(email=purchase.email, item=purchase.item)
    session.add(order)
    await session.flush()
    await send_receipt.adispatch(order.id)  # joins the transaction

    if purchase.card == "declined":  # stands for a call to your payment provider
        raise HTTPException(402, "The card was declined.")  # no order, and no receipt
    return {"order": order.id}

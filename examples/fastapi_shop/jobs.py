from models import Order, Session

from queuekit import job


@job(queue="mail")
async def send_receipt(order_id: int) -> None:
    async with Session() as session:
        order = await session.get_one(Order, order_id)  # committed before this job can start
    print(f"Receipt to {order.email} for order {order.id}: {order.item}")

from django.core.mail import send_mail

from queuekit import job
from shop.models import Order


@job(queue="mail")
def send_receipt(order_id: int) -> None:
    order = Order.objects.get(id=order_id)  # committed before this job can start
    text = f"Receipt to {order.email} for order {order.id}: {order.item}"
    send_mail("Your receipt", text, "shop@example.com", [order.email])

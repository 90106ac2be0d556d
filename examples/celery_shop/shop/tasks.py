from smtplib import SMTPException

from celery import shared_task
from django.core.mail import send_mail

from shop.models import Order


@shared_task(autoretry_for=(SMTPException,), retry_backoff=True)
def send_receipt(order_id: int) -> None:
    order = Order.objects.get(id=order_id)  # The order is committed before this task can start.
    text = f"Receipt to {order.email} for order {order.id}: {order.item}"
    send_mail("Your receipt", text, "shop@example.com", [order.email])


@shared_task
def report_sales() -> None:
    text = f"Orders so far: {Order.objects.count()}"
    send_mail("Sales", text, "shop@example.com", ["owner@example.com"])

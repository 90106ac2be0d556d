from django import forms
from django.db import transaction
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_POST

from shop.models import Order
from shop.tasks import send_receipt


class Purchase(forms.ModelForm):
    card = forms.CharField()

    class Meta:
        model = Order
        fields = ("email", "item")


class CardDeclined(Exception):
    pass


def charge(card: str) -> None:
    """Stands for a call to your payment provider."""
    if card == "declined":
        raise CardDeclined


@require_POST
def place_order(request: HttpRequest) -> JsonResponse:
    purchase = Purchase(request.POST)
    if not purchase.is_valid():
        return JsonResponse(purchase.errors, status=400)
    try:
        with transaction.atomic():
            order = purchase.save()
            send_receipt.delay(order.id)  # This waits for the commit, with no on_commit.
            charge(purchase.cleaned_data["card"])
    except CardDeclined:  # no order, and no receipt
        return JsonResponse({"detail": "The card was declined."}, status=402)
    return JsonResponse({"order": order.id}, status=201)

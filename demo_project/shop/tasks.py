"""The shop's background work. Chance and short sleeps play the outside services."""

import asyncio
import logging
import random
import time
from datetime import timedelta
from decimal import Decimal

from django.db.models import Sum
from django.utils import timezone

from demo_project.shop.models import ExchangeRate, Order, Product
from django_tickwheel import RetryLater, current_run, periodic, register, scheduler

logger = logging.getLogger(__name__)


@register
def import_orders(limit: int = 5) -> int:
    """Fetch new orders from the marketplace."""
    products = Product.objects.order_by("?")[: random.randint(0, limit)]
    for product in products:
        order = Order.objects.create(
            product=product,
            total=product.price * (100 - product.discount_percent) / 100,
            status=random.choice([Order.Status.PAID, Order.Status.PAID, Order.Status.UNPAID]),
        )
        print(f"{order}: {product}, {order.status}")
        if order.status == Order.Status.PAID:
            scheduler.enqueue(send_receipt, [order.pk])
            scheduler.enqueue(print_label, [order.pk], {"carrier": "DHL"})
    return len(products)


@register(queue="mail", retries=3, priority=10)
def send_receipt(order: int) -> None:
    """Mail the customer a receipt."""
    print(f"Receipt for {Order.objects.get(pk=order)}")


@register(queue="labels", retries=2)
def print_label(order: int, carrier: str = "UPS") -> str:
    """Book a parcel once, then come back until the carrier has its label ready."""
    run = current_run()
    booking = run.last_checkpoint or {"parcel": f"{carrier}-{order:06}"}
    run.checkpoint(booking)
    time.sleep(random.uniform(1, 3))
    if random.random() < 0.4:
        raise RetryLater("10s")
    return f"Printed the label of {booking['parcel']}"


@register
def expire_unpaid_orders(minutes: int = 30) -> int:
    """Give up on orders that have stayed unpaid for this long."""
    cutoff = timezone.now() - timedelta(minutes=minutes)
    unpaid = Order.objects.filter(status=Order.Status.UNPAID, placed_at__lt=cutoff)
    return unpaid.update(status=Order.Status.EXPIRED)


@register
def sync_stock(warehouse: str) -> None:
    """Read stock levels from a warehouse, whose service is often down."""
    logger.info("Asking %s for its stock levels", warehouse)
    time.sleep(random.uniform(0.2, 1))
    if random.random() < 0.4:
        raise ConnectionError(f"The {warehouse} warehouse answered 503 Service Unavailable")
    for product in Product.objects.all():
        product.stock = random.randint(0, 200)
        product.save(update_fields=["stock"])


@register
def rebuild_search_index(seconds_per_product: float = 4) -> str:
    """Index every product, slowly. Reports its progress and stops when cancelled."""
    run = current_run()
    products = list(Product.objects.all())
    for done, product in enumerate(products):
        if run.cancel_requested:
            return f"Stopped after {done} of {len(products)} products"
        time.sleep(seconds_per_product)
        product.search_terms = " ".join(sorted(product.name.lower().split()))
        product.save(update_fields=["search_terms"])
        print(f"Indexed {product}")
        run.progress(done + 1, len(products))
    return f"Indexed {len(products)} products"


@register
def report_sales(days: int = 1) -> None:
    """Print each product's takings over the days before the run's instant."""
    end = current_run().scheduled_for
    paid = Order.objects.filter(status=Order.Status.PAID, placed_at__range=(end - timedelta(days), end))
    for name, takings in paid.values_list("product__name").annotate(Sum("total")):
        print(f"{name}: {takings:.2f} EUR")


@register
def pay_suppliers() -> str:
    """Send the week's payments to the bank."""
    return f"Paid the suppliers of {Product.objects.count()} products"


@register(critical=True)
def export_ledger() -> None:
    """Upload the day's bookings to the accountant, whose password has expired."""
    raise PermissionError("The accountant's server refused the password")


@register(warn_after="20s")
def fetch_catalogue() -> str:
    """Download a supplier's catalogue, from a server that hangs. It waits until it is cancelled."""
    run = current_run()
    print("Connected. Waiting for the first byte")
    for _ in range(1800):
        if run.cancel_requested:
            return "Gave up"
        time.sleep(1)
    raise TimeoutError("The supplier sent nothing for half an hour")


@register
def set_discount(percent: int) -> int:
    """Start or end a sale on every product."""
    return Product.objects.update(discount_percent=percent)


@periodic(cron="* * * * *", name="Refresh exchange rates")
async def refresh_rates() -> None:
    """Fetch the euro's exchange rates."""
    await asyncio.sleep(0.3)
    for currency, usual in {"USD": 1.1, "GBP": 0.85, "JPY": 165}.items():
        rate = Decimal(f"{usual * random.uniform(0.99, 1.01):.4f}")
        await ExchangeRate.objects.aupdate_or_create(currency=currency, defaults={"per_euro": rate})

"""What the demo starts with."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from demo_project.shop import tasks
from demo_project.shop.models import Product
from django_tickwheel import scheduler

PRICES = {
    "Burr grinder": 89,
    "Ceramic dripper": 24,
    "Cold brew jug": 32,
    "Espresso cups": 18,
    "Gooseneck kettle": 65,
    "House blend beans": 14,
    "Milk pitcher": 16,
    "Paper filters": 5,
    "Pocket scale": 29,
    "Travel mug": 22,
}


@transaction.atomic
def seed() -> None:
    """Fill an empty shop. A used one is left alone, so edits outlast a restart."""
    if Product.objects.exists():
        return
    Product.objects.bulk_create(Product(name=name, price=price) for name, price in PRICES.items())

    scheduler.add("import-orders", tasks.import_orders, name="Import orders", interval="10s", jitter="2s")
    scheduler.add(
        "expire-orders",
        tasks.expire_unpaid_orders,
        name="Expire unpaid orders",
        kwargs={"minutes": 2},
        repeat_after="30s",
    )
    scheduler.add(
        "sync-stock",
        tasks.sync_stock,
        name="Sync stock from Rotterdam",
        args=["Rotterdam"],
        interval="20s",
        retries=1,
        retry_delay="3s",
        critical=True,
    )
    scheduler.add("search-index", tasks.rebuild_search_index, name="Rebuild search index", interval="5m")
    scheduler.add(
        "sales-report",
        tasks.report_sales,
        name="Morning sales report",
        cron="0 9 * * mon-fri",
        timezone="Europe/Berlin",
        timeout="1m",
    )
    scheduler.add(
        "flash-sale",
        tasks.set_discount,
        name="Start the flash sale",
        args=[20],
        at=timezone.now() + timedelta(minutes=10),
    )
    for key in ("import-orders", "sync-stock", "search-index"):
        scheduler.run_now(key)

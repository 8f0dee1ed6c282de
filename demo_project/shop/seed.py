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
    scheduler.set_calendar("shop closed", dates=["01-01", "05-01", "12-25", "12-26", stocktaking_day()])
    scheduler.add(
        "pay-suppliers",
        tasks.pay_suppliers,
        name="Pay suppliers",
        cron="0 10 * * wed",
        timezone="Europe/Berlin",
        exclude=["shop closed"],
        on_excluded="next",
    )
    scheduler.add(
        "month-end",
        tasks.report_sales,
        name="Report on the month's last working day",
        kwargs={"days": 31},
        rrule="FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1;BYHOUR=17;BYMINUTE=0;BYSECOND=0",
        timezone="Europe/Berlin",
        exclude=["shop closed"],
        on_excluded="recount",
    )
    scheduler.add("export-ledger", tasks.export_ledger, name="Export the ledger", cron="0 2 * * *")
    scheduler.add("catalogue", tasks.fetch_catalogue, name="Fetch the supplier's catalogue", cron="0 2 * * *")
    scheduler.add(
        "sales-report",
        tasks.report_sales,
        name="Morning sales report",
        cron="0 9 * * mon-fri",
        timezone="Europe/Berlin",
        exclude=["shop closed"],
        timeout="1m",
    )
    scheduler.add(
        "flash-sale",
        tasks.set_discount,
        name="Start the flash sale",
        args=[20],
        at=timezone.now() + timedelta(minutes=10),
    )
    for key in ("import-orders", "sync-stock", "search-index", "export-ledger", "catalogue"):
        scheduler.run_now(key)
    scheduler.backfill("sales-report", timezone.now() - timedelta(weeks=2), timezone.now())


def stocktaking_day() -> str:
    """Next week's Wednesday, so that the calendar always has a day to show."""
    today = timezone.localdate()
    return str(today + timedelta(days=9 - today.weekday()))

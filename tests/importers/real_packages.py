"""Runs where the real packages are installed: writes generated schedules, and asks each when it would fire.

Nothing here knows of Tickwheel.
"""

import json
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from random import Random
from uuid import UUID
from zoneinfo import ZoneInfo

import pytz
import time_machine
from apscheduler.schedulers.background import BackgroundScheduler
from celery import Celery
from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django_apscheduler.jobstores import DjangoJobStore
from django_celery_beat import models as beat
from django_celery_beat.schedulers import ModelEntry
from django_q.models import Schedule
from django_q.tasks import schedule as q_schedule
from kombu.utils.json import dumps

ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata"]
WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
TYPED = {"day": date(2031, 2, 3), "budget": Decimal("1.50"), "order": UUID(int=7)}
FUNCTION = "shop.tasks.work"

app = Celery("mysite")
app.config_from_object("django.conf:settings", namespace="CELERY")


def write(nows, each, count):
    """Write `each` schedules per package at each of `nows`, and print their next `count` instants."""
    random, found = Random(7), {}
    for source, add in {
        "celery-beat": celery_beat,
        "apscheduler": apscheduler,
        "django-q2": django_q2,
    }.items():
        for text in nows:
            now, schedules = datetime.fromisoformat(text), found.setdefault(source, {}).setdefault(text, {})
            with transaction.atomic(), time_machine.travel(now.timestamp(), tick=False) as clock:
                while len(schedules) < each:
                    clock.move_to(now.timestamp())
                    if added := add(random, f"{source}/{text}/{len(schedules)}", now, clock, count):
                        key, paused, instants = added
                        schedules[key] = {"paused": paused, "next": [at.timestamp() for at in instants]}
    print(json.dumps(found))


def field(random, low, high, names=(), wraps=False, star=0.3):
    def term():
        first, last = random.randint(low, high), random.randint(low, high)
        first, last = (first, last) if wraps else sorted((first, last))
        step = random.randint(2, max(2, (high - low) // 2))
        named = [names[first - low], f"{names[first - low]}-{names[last - low].upper()}"] if names else []
        return random.choice([str(first), f"{first}-{last}", f"*/{step}", f"{first}-{last}/{step}", *named])

    return "*" if random.random() < star else ",".join(term() for _ in range(random.choice([1, 1, 2, 3])))


def soon(random, now):
    return now + timedelta(seconds=random.randint(1, random.choice([3600, 3 * 86400, 60 * 86400])))


def celery_beat(random, key, now, clock, count):
    def stored(moment):
        return moment if settings.USE_TZ else moment.replace(tzinfo=None)

    task = beat.PeriodicTask(name=key, task="shop.work", args="[7]", kwargs=dumps(TYPED), queue="slow")
    kind = random.choice(["crontab", "crontab", "crontab", "interval", "clocked"])
    task.one_off = kind == "clocked" or random.random() < 0.1
    task.last_run_at = stored(now) if not settings.USE_TZ or random.random() < 0.5 else None
    if kind == "crontab":
        task.crontab = beat.CrontabSchedule.objects.create(
            minute=random.choice([str(random.randrange(60)), field(random, 0, 59, wraps=True)]),
            hour=random.choice(["2", field(random, 0, 23, wraps=True), field(random, 0, 23, wraps=True)]),
            day_of_month=field(random, 1, 31, wraps=True, star=0.6),
            month_of_year=field(random, 1, 12, wraps=True, star=0.8),
            day_of_week=field(random, 0, 6, ["sun", *WEEKDAYS], wraps=True, star=0.6),
            timezone=random.choice(ZONES),
        )
    elif kind == "interval":
        period = random.choice(["seconds", "minutes", "hours", "days"])
        task.interval = beat.IntervalSchedule.objects.create(every=random.randint(1, 30), period=period)
        task.start_time = stored(soon(random, now)) if random.random() < 0.3 else None
    else:
        task.clocked = beat.ClockedSchedule.objects.create(clocked_time=stored(soon(random, now)))
    task.expires = stored(soon(random, now) + timedelta(microseconds=500)) if random.random() < 0.15 else None
    task.save()
    instants = []
    with transaction.atomic():  # Beat writes to the rows as it goes.
        with suppress(RuntimeError, ValueError):  # 30 February
            entry = ModelEntry(beat.PeriodicTask.objects.get(pk=task.pk), app=app)
            while len(instants) < count and entry.model.enabled:
                due, wait = entry.is_due()
                if due:
                    instants.append(datetime.now(UTC))
                    entry = next(entry)
                    wait = 0 if wait > 0 else 1
                clock.move_to(datetime.now(UTC).timestamp() + wait)
        transaction.set_rollback(True)
    paused = not task.one_off and random.random() < 0.1
    beat.PeriodicTask.objects.filter(pk=task.pk).update(enabled=not paused)
    return key, paused, instants


@cache
def paused_scheduler(protocol):
    scheduler = BackgroundScheduler(timezone="UTC")
    scheduler.add_jobstore(DjangoJobStore(pickle_protocol=protocol))
    scheduler.start(paused=True)
    return scheduler


def apscheduler(random, key, now, clock, count):
    kind = random.choice(["cron", "cron", "cron", "cron", "interval", "date", "calendarinterval"])
    zone = random.choice([ZoneInfo, pytz.timezone])(random.choice(ZONES))
    options = {"timezone": zone}
    if kind == "cron":
        position = f"{random.choice(['1st', '3rd', '5th', 'last'])} {random.choice(WEEKDAYS)}"
        fields = {
            "year": random.choice([f"{now.year}-{now.year + 2}", "*/2"]),
            "month": field(random, 1, 12),
            "day": random.choice([field(random, 1, 28), "last", position, f"{position},last,15"]),
            "week": field(random, 1, 53),
            "day_of_week": field(random, 0, 6, WEEKDAYS),
            "hour": random.choice(["2", field(random, 0, 23)]),
            "minute": field(random, 0, 59),
            "second": random.choice(["20/15", field(random, 0, 59)]),
        }
        chances = [0.05, 0.15, 0.35, 0.12, 0.35, 0.8, 0.5, 0.1]
        options |= {
            n: fields[n] for n, chance in zip(fields, chances, strict=True) if random.random() < chance
        }
    elif kind == "interval":
        options[random.choice(["seconds", "minutes", "hours", "days", "weeks"])] = random.randint(1, 30)
    elif kind == "date":
        options["run_date"] = soon(random, now).astimezone(zone)
    else:
        options |= {random.choice(["years", "months", "weeks", "days"]): random.randint(1, 3)}
        options |= {"hour": random.randrange(5), "start_date": date(now.year - 1, 1, random.randint(20, 31))}
    if kind in ("cron", "interval"):
        if random.random() < 0.3:
            options["start_date"] = (soon(random, now) - timedelta(days=2)).astimezone(zone)
        # An end also stops APScheduler's search for a day that never comes.
        ends = soon(random, now) + timedelta(days=random.choice([60, 3000, 3000]))
        options["end_date"] = ends.astimezone(zone)
    by_hand = {"next_run_time": soon(random, now)} if kind == "interval" and random.random() < 0.3 else {}
    scheduler = paused_scheduler(random.choice([2, 3, 4, 5, 5, 5]))
    try:
        clock.move_to(now.timestamp() + 1e-6)  # Its "now" is inclusive.
        job = scheduler.add_job("shop.tasks:work", kind, [7], TYPED, id=key, **options, **by_hand)
        instants = [job.next_run_time]
        while instants[-1] and len(instants) < count:
            instants.append(job.trigger.get_next_fire_time(instants[-1], instants[-1]))
        if paused := (not by_hand and random.random() < 0.1) or job.next_run_time is None:
            job.pause()
    except ValueError:  # such as a step wider than its range
        return None
    return key, paused, list(filter(None, instants))


def django_q2(random, key, now, clock, count):
    kind = random.choice([code for code, _label in Schedule.TYPE] + ["C"] * 5)
    options = {"repeats": random.choice([-1, -1, -1, -5, 0, 1, 4]), "next_run": soon(random, now)}
    if not settings.USE_TZ:
        options["next_run"] = timezone.make_naive(options["next_run"])
    if kind == "I":
        options["minutes"] = random.choice([None, 5, 90, 1440])
    if kind == "C":
        day = random.choice([field(random, 1, 28, wraps=True, star=0.7)] * 8 + ["L", "15W"])
        weekday = random.choice([field(random, 0, 6, ["sun", *WEEKDAYS], star=0.6)] * 8 + ["5#2", "L1"])
        times = [field(random, 0, 59, star=0.1), random.choice(["2", field(random, 0, 23, wraps=True)])]
        seconds = [field(random, 0, 59)] if random.random() < 0.15 else []
        options["cron"] = " ".join([*times, day, field(random, 1, 12, star=0.8), weekday, *seconds])
    try:
        row = q_schedule(
            FUNCTION, 7, day="2031-02-03", q_options={"group": "g"}, schedule_type=kind, **options
        )
    except ValueError:  # croniter finds no such day
        return None
    instants = []
    row.refresh_from_db()
    while len(instants) < (1 if kind == "O" else row.repeats if row.repeats > 0 else count):
        instants.append(row.next_run)
        clock.move_to(row.next_run.timestamp() + 0.001)
        if kind != "O":
            row.next_run = row.calculate_next_run()
            row.next_run = row.next_run.astimezone(UTC) if settings.USE_TZ else row.next_run  # as stored
    return f"django-q2-{row.pk}", not row.repeats, instants

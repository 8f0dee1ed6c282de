"""Whatever a row holds, it is imported or given a reason, and the rows around it are unharmed."""

import os
import pickle
import re
from datetime import date, timedelta
from decimal import Decimal
from random import Random
from uuid import UUID

import pytest
from django.db import connection

from django_tickwheel.importers.pickles import load_job
from django_tickwheel.importers.tables import LONGEST_VALUE
from tests.importers import old_tables as old
from tests.importers.helpers import REPORT, beat_task, create, entries, job, only, q_schedule, run_import
from tests.support.rig import NOON, after

SEED = int(os.environ.get("FUZZ_SEED", 1))
ROWS = int(os.environ.get("FUZZ_ROWS", 150))
PIECES = [*"*/-,#LW?()[]{}'\"\\=: \n\x1b٣é", "", "0", "7", "31", "mon", "1e999", "9" * 30, "None", "-1", "**"]
NUMBERS = [None, -1, 0, 1, 2, 7, 10_000, 2**31 - 1]


def mangled(random, text):
    for _ in range(random.choice([0, 0, 0, 0, 1, 1, 3])):
        at = random.randint(0, len(text))
        text = text[:at] + random.choice(PIECES) + text[at + random.randint(0, 2) :]
    return None if random.random() < 0.02 else text


def some_time(random):
    return random.choice(
        [None, NOON, after("1h"), after("29d"), NOON.replace(year=1), NOON.replace(year=9999)]
    )


def add_beat_task(random, name):
    fields = {"minute": "*/5", "hour": "22-3", "day_of_month": "1-7", "day_of_week": "mon", "timezone": "UTC"}
    kwargs = '{"budget": {"__type__": "decimal", "__value__": "1.5"}}'
    texts = {"task": REPORT, "args": "[7]", "kwargs": kwargs, "headers": "{}", "period": "days"}
    beat_task(
        name,
        crontab=random.choice([None, {name: mangled(random, text) for name, text in fields.items()}]),
        every=random.choice(NUMBERS),
        one_off=random.random() < 0.2,
        **{name: mangled(random, text) for name, text in texts.items()},
        **{random.choice(["start_time", "expires", "last_run_at", "date_changed"]): some_time(random)},
    )


def add_q_schedule(random, name):
    texts = {"func": REPORT, "args": "(7,)", "kwargs": "q_options={'timeout': 5}", "cron": "*/5 1-3 L * 1 30"}
    q_schedule(
        random.choice(["O", "I", "H", "D", "BW", "M", "Y", "C", "C", "C", "?"]),
        minutes=random.choice(NUMBERS),
        repeats=random.choice(NUMBERS),
        next_run=some_time(random),
        **{name: mangled(random, text) for name, text in texts.items()},
    )


def add_job(random, name):
    triggers = [old.cron_trigger(day=3, week=5), old.interval_trigger(timedelta(1)), old.date_trigger(NOON)]
    arguments = {"args": (7, date(2027, 1, 1)), "kwargs": {"budget": Decimal(2)}, "spare": UUID(int=1)}
    state = old.job_state(REPORT, random.choice(triggers), after("1h"), **arguments)
    if random.random() < 0.3:
        holder = random.choice([state, vars(state["trigger"])])
        holder[random.choice(list(holder))] = random.choice(
            [*NUMBERS, "x", [], {}, NOON, 1e308, timedelta.max]
        )
    data = bytearray(old.pickled([state], random.randint(2, 5))[0])
    for _ in range(random.choice([0, 1, 1, 3])):
        at = random.randrange(len(data))
        data[at : at + random.choice([0, 1, 1, 1])] = random.randbytes(random.choice([0, 1, 1, 1]))
    create(old.Job, id=name, next_run_time=NOON, job_state=bytes(data))


@pytest.mark.parametrize(
    ("source", "add"),
    [("celery-beat", add_beat_task), ("apscheduler", add_job), ("django-q2", add_q_schedule)],
)
def test_fuzz(rig, source, add):
    random = Random(SEED)
    for number in range(ROWS):
        add(random, f"row-{number}")
    assert not re.search("[\0-\t\v-\x1f\x7f-\x9f]", run_import(source))
    found = entries(source, "--apply", "--partial")
    stored = {entry["key"] for entry in found if entry["status"] == "stored"}
    assert len(found) == ROWS
    assert stored and stored == set(rig.scheduler.state())
    assert all(entry["reason"] for entry in found if entry["key"] not in stored)


def test_a_pickle_runs_nothing(rig, tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    job(old.date_trigger(NOON), args=[Maker()])
    assert "mkdir, which is neither loaded nor storable" in only("apscheduler")["reason"]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (b"Nr\xff\xff\xff\x7f", "too much memory"),
        (b"B\xff\xff\xff\x7f", "expected 2147483647 bytes"),
        (b"})" + b"\x85" * 200_000 + b"Ns", "nested too deeply"),
        (b"})" + b"q\x00h\x00\x86" * 60 + b"Ns", "nested too deeply"),
        (b"cbuiltins\ngetattr\ncuuid\nUUID\n\x8c\x08__init__\x86R", "refers to getattr"),
        (b"cpytz\n_p\nN}\x8c\x04makeNs\x86b", "AttributeError"),
    ],
    ids=["huge memo", "huge length", "deep key", "doubling key", "getattr", "setting attributes"],
)
def test_pickles_are_bounded(body, reason):
    with pytest.raises(ValueError, match=reason):
        load_job(pickle.PROTO + b"\x04" + body + pickle.STOP)


def test_arguments_that_share_parts_are_not_written_out(rig):
    doubled = []
    for _ in range(29):
        doubled = [doubled, doubled]
    job(old.date_trigger(NOON), args=doubled)
    assert "over the limit" in only("apscheduler")["reason"]


@pytest.mark.parametrize("text", ["1," * LONGEST_VALUE, "[" * 100_000, "-" * 100_000 + "1"], ids=len)
def test_huge_and_deep_text(rig, text):
    beat_task(args=text)
    q_schedule(args=text)
    for source in ("celery-beat", "django-q2"):
        assert only(source)["status"] == "untranslatable"
        assert len(run_import(source)) < 5000


@pytest.mark.skipif(connection.vendor != "sqlite", reason="Only SQLite stores text in a time column.")
def test_a_damaged_time_is_not_taken_for_none(rig):
    beat_task()
    with connection.cursor() as cursor:
        cursor.execute("UPDATE django_celery_beat_periodictask SET expires = 'soon'")
    assert "soon" in only("celery-beat")["reason"]

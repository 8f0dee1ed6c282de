"""On tables that the real packages wrote, our next instants are theirs, or the report says why not."""

import json
import os
import platform
import re
import subprocess
import sys
import venv
from datetime import datetime, timedelta
from itertools import zip_longest
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tests.support.site import Site, scratch_database

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

HERE = Path(__file__).parent
PACKAGES = ["apscheduler<4", "croniter", "django-apscheduler", "django-celery-beat", "django-q2", "pytz"]
PACKAGES += ["celery>=5.7", "time-machine"]  # Before 5.7, Celery's intervals followed the wall clock.
DRIVERS = {"postgres": "psycopg[binary]", "mysql": "mysqlclient"}

# Just before the clocks change in New York, Berlin and on Lord Howe Island, and before a leap day.
NOWS = [
    "2031-03-09T05:10:00+00:00",
    "2031-03-29T22:40:00+00:00",
    "2031-10-04T09:00:00+00:00",
    "2031-10-25T23:20:00+00:00",
    "2031-12-27T12:00:00+00:00",
]
EACH = int(os.environ.get("IMPORT_PROOF_SCHEDULES", 40))  # per package, for each of NOWS
COUNT = 12
KNOWN_REFUSALS = "never fires|can combine these|lets this slip|croniter reads|end time is before"

TASKS = """
    from datetime import date
    from decimal import Decimal
    from uuid import UUID

    from celery import Celery

    from django_tickwheel import register

    app = Celery("mysite")
    app.config_from_object("django.conf:settings", namespace="CELERY")

    @register
    def work(team: int, day: date, budget: Decimal = Decimal(0), order: UUID | None = None): ...

    @register
    @app.task(name="shop.work")
    def sent(team: int, day: date, budget: Decimal, order: UUID): ...
"""

IMPORT = """
    import json
    from datetime import datetime
    from io import StringIO

    from django.core.management import call_command

    from django_tickwheel import scheduler
    from django_tickwheel.engine.clock import SettableClock, substitute_clock
    from django_tickwheel.instants import to_micros

    def report(source, now, *flags):
        out = StringIO()
        with substitute_clock(SettableClock(to_micros(datetime.fromisoformat(now)))):
            call_command("tickwheel", "import", source, "--json", f"--count={COUNT}", *flags, stdout=out)
        return {each["key"]: each for each in json.loads(out.getvalue())["schedules"]}

    sources = ["celery-beat", "apscheduler", "django-q2"]
    shown = {source: {now: report(source, now) for now in NOWS} for source in sources}
    applied = {source: report(source, NOWS[0], "--apply", "--partial") for source in sources}
    stored = {
        key: [at.isoformat() for at in scheduler.upcoming(key, COUNT)] for key in scheduler.state()
    }
    again = {source: report(source, NOWS[0], "--apply", "--partial") for source in sources}
    print(json.dumps({"shown": shown, "applied": applied, "stored": stored, "again": again}))
"""

OLD_TABLES = ["django_celery_beat_periodictask", "django_apscheduler_djangojob", "django_q_schedule"]


def real_python():
    """django-celery-beat holds Django back, so the packages are installed apart."""
    driver = [
        name for scheme, name in DRIVERS.items() if os.environ.get("DATABASE_URL", "").startswith(scheme)
    ]
    folder = HERE.parent.parent / f".venv-importers-{platform.python_version()}"
    python, record, wanted = folder / "bin/python", folder / "installed", {*PACKAGES, *driver}
    installed = set(record.read_text().split()) if record.exists() else set()
    if not installed:
        venv.create(folder, clear=True, symlinks=True)
    if wanted - installed:
        install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--system-certs"]
        subprocess.run([*install, "--python", python, *wanted], check=True)
        record.write_text("\n".join(wanted | installed))
    return python


@pytest.fixture(scope="module", params=[True, False], ids=["aware", "naive"])
def proof(request):
    settings = f"USE_TZ = DJANGO_CELERY_BEAT_TZ_AWARE = {request.param}\n"
    settings += "TIME_ZONE = CELERY_TIMEZONE = 'Europe/Berlin'\nQ_CLUSTER = {'timeout': 5, 'orm': 'default'}"
    with (
        scratch_database() as url,
        Site(
            "def work(*args, **kwargs): ...",
            settings=settings,
            database_url=url,
            files={"real_packages.py": (HERE / "real_packages.py").read_text()},
            apps=["django_celery_beat", "django_apscheduler", "django_q"],
            executable=real_python(),
        ) as old,
        Site(TASKS, settings=settings, database_url=old.database_url) as new,
    ):
        theirs = old.python(
            f"import real_packages; real_packages.write({NOWS}, {EACH}, {COUNT})", timeout=400
        )

        def old_rows():
            return [old.sql(f"SELECT * FROM {table} ORDER BY id") for table in OLD_TABLES]

        before = old_rows()
        ours = new.python(f"    NOWS, COUNT = {NOWS}, {COUNT}{IMPORT}", timeout=400)
        return json.loads(ours) | {"theirs": json.loads(theirs), "untouched": old_rows() == before}


def disagreement(ours, theirs, now):
    """None if they agree. Otherwise the last instant that did, and the earlier of those that differ."""
    previous = datetime.fromisoformat(now).timestamp()
    for our, their in zip_longest((datetime.fromisoformat(at).timestamp() for at in ours), theirs):
        if our is None or their is None or abs(our - their) >= 1:
            return previous, min(filter(None, (our, their)))
        previous = our
    return None


def is_announced(entry, previous, differing):
    """Whether the clocks change just there, and the report warns of it."""
    if not entry["new"] or not re.search("clock|wall time", " ".join(entry["differences"])):
        return False
    zone, margin = ZoneInfo(entry["new"]["timezone"]), timedelta(hours=2).total_seconds()
    since = differing if entry["new"]["trigger"] == "cron" else previous
    moments = range(int(since - margin), int(differing + margin), 3600)
    return len({datetime.fromtimestamp(at, zone).utcoffset() for at in moments}) > 1


@pytest.mark.parametrize("source", ["celery-beat", "apscheduler", "django-q2"])
def test_next_instants_are_the_packages_own(proof, source):
    exact, announced, refused, wrong = 0, 0, 0, []
    for now, schedules in proof["theirs"][source].items():
        for key, theirs in schedules.items():
            entry = proof["shown"][source][now][key]
            if entry["status"] == "untranslatable" and re.search(KNOWN_REFUSALS, entry["reason"]):
                refused += 1
            elif not (where := disagreement(entry["next"], theirs["next"], now)):
                exact += 1
                assert entry["status"] == "left_out" or entry["paused"] == theirs["paused"], entry
            elif is_announced(entry, *where):
                announced += 1
            else:
                wrong.append((now, entry, [str(datetime.fromtimestamp(at)) for at in theirs["next"]]))
    print(f"{source}: {exact} exact, {announced} announced, {refused} refused, {len(wrong)} wrong")
    assert not wrong, "\n\n".join(map(str, wrong[:5]))
    assert exact > 0.75 * EACH * len(NOWS)


def test_what_is_stored_is_what_was_shown(proof):
    entries = [entry for report in proof["applied"].values() for entry in report.values()]
    shown = {e["key"]: [] if e["paused"] else e["next"] for e in entries if e["status"] == "stored"}
    assert len(shown) > 2 * EACH * len(NOWS)
    assert proof["stored"] == shown


def test_arguments_carry_over(proof):
    typed = {"day": "2031-02-03", "budget": "1.50", "order": "00000000-0000-0000-0000-000000000007"}
    expected = {
        "celery-beat": ("shop.tasks.sent", [7], typed),
        "apscheduler": ("shop.tasks.work", [7], typed),
        "django-q2": ("shop.tasks.work", [7], {"day": "2031-02-03"}),
    }
    for source, report in proof["applied"].items():
        for new in filter(None, (entry["new"] for entry in report.values())):
            assert (new["function"], new["args"], new["kwargs"]) == expected[source]


def test_repeating_changes_nothing_and_the_old_tables_are_untouched(proof):
    for source, report in proof["applied"].items():
        for key in (key for key, entry in report.items() if entry["status"] == "stored"):
            again = proof["again"][source][key]
            assert (again["status"], again["reason"]) == ("present", "")
    assert proof["untouched"]

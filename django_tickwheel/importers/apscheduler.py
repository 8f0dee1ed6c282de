"""django-apscheduler's table. Its own job store is never used: that deletes the jobs it cannot load."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from django_tickwheel.functions.limits import TooLarge, measure
from django_tickwheel.importers import apscheduler_cron
from django_tickwheel.importers.entry import Entry, Source, brief, expect, settings_text, translating
from django_tickwheel.importers.patterns import trigger_for
from django_tickwheel.importers.pickles import StandIn, load_job
from django_tickwheel.importers.tables import LONGEST_VALUE, Tables, whole
from django_tickwheel.importers.zones import clock_change_differences, named_zone

NOTES: list[str] = []

State = dict[str, Any]

_DEFAULT_GRACE = 1
_ROUNDING = timedelta(milliseconds=1)  # APScheduler adds intervals as floats.


def read(source: Source) -> Iterator[Entry]:
    tables = Tables(source.database, UTC)
    for row in tables.rows("django_apscheduler_djangojob", "id next_run_time", large="job_state"):
        with translating(entry := Entry(str(row["id"]))):
            job = load_job(bytes(memoryview(whole(row, "job_state"))))
            if row["next_run_time"] is None:
                entry.pause_note = "Paused in APScheduler."
            else:
                entry.due = _moment(job["next_run_time"])  # Unlike the column, the pickled time has a zone.
            _read_job(entry, job, source.now)
        yield entry


def _read_job(entry: Entry, job: State, now: datetime) -> None:
    entry.function, trigger = expect(job["func"], str), expect(job["trigger"], StandIn)
    entry.old = brief(entry.function)
    try:
        measure([job["args"], job["kwargs"]], LONGEST_VALUE, depth=0)
    except TooLarge:
        raise ValueError(f"Its arguments are over the limit of {LONGEST_VALUE // 1024} KiB.") from None
    entry.old += settings_text(entry.function, args=job["args"], kwargs=job["kwargs"])
    if trigger.kind not in _TRIGGERS:
        raise ValueError(f"A task has one trigger, so an {trigger.kind} must be rewritten or split by hand.")
    if job["version"] != 1 or trigger.state["version"] not in (1, 2):
        raise ValueError("It was written by a release of APScheduler whose format is not known.")
    _TRIGGERS[trigger.kind](entry, trigger.state, now)
    entry.options |= {"args": job["args"], "kwargs": job["kwargs"], "name": expect(job["name"], str)[:200]}
    entry.options["max_instances"] = expect(job["max_instances"], int)
    if jitter := trigger.state.get("jitter"):
        entry.options["jitter"] = timedelta(seconds=jitter)
    _read_misfire(entry, job["misfire_grace_time"], bool(job["coalesce"]))
    if expect(job["executor"], str) != "default":
        entry.differences.append(
            f"It ran on the executor {brief(job['executor'])!r}. Set isolated if it needs its own process."
        )
    entry.old += ", paused" if entry.pause_note else ""


def _read_misfire(entry: Entry, grace: int | None, coalesce: bool) -> None:
    if grace is None:
        entry.options["misfire"] = "once" if coalesce else "all"
        return
    entry.options["misfire"] = "skip"
    if expect(grace, int) == _DEFAULT_GRACE:
        entry.differences.append("A late run may start within 60 s, not APScheduler's default of 1 s.")
        return
    entry.options["misfire_grace"] = timedelta(seconds=grace)
    if not coalesce:
        entry.differences.append("Of several late instants within the grace, only the latest runs.")


def _read_date(entry: Entry, state: State, now: datetime) -> None:
    run_date = expect(state["run_date"], datetime)
    entry.old += f", date {run_date}"
    entry.options["at"] = entry.due or _moment(run_date)
    with suppress(ValueError):  # A bare offset still names the instant.
        entry.options["timezone"] = named_zone(run_date.tzinfo).key


def _read_interval(entry: Entry, state: State, now: datetime) -> None:
    step = entry.options["interval"] = expect(state["interval"], timedelta)
    entry.old += f", interval {step}"
    _read_bounds(entry, state)
    if state.get("jitter"):
        entry.differences.append("Jitter no longer adds up from run to run.")
    elif due := entry.due:
        start = entry.options["start_time"]
        off_the_grid = due < start or _ROUNDING < (due - start) % step < step - _ROUNDING
        if off_the_grid or due - step > now:  # The next run was set by hand, and later ones follow it.
            entry.options["start_time"] = due


def _read_cron(entry: Entry, state: State, now: datetime) -> None:
    fields = apscheduler_cron.read_fields(state["fields"])
    entry.old += f", {brief(apscheduler_cron.describe(fields))}"
    zone, pattern = _read_bounds(entry, state), apscheduler_cron.pattern_of(fields)
    option, text = trigger_for(pattern)
    entry.options[option] = text
    entry.differences += clock_change_differences(pattern.hours, zone, now)


def _read_calendar_interval(entry: Entry, state: State, now: datetime) -> None:
    years, months, weeks, days = (expect(number, int) for number in state["interval"])
    at, zone = time(*state["time"]), named_zone(state["timezone"])
    first, last = expect(state["start_date"], date), state["end_date"] and expect(state["end_date"], date)
    entry.old += f", calendarinterval {years}y {months}m {weeks}w {days}d at {at} {zone}"
    entry.old += settings_text(start_date=first, end_date=last)
    months, days = months + 12 * years, days + 7 * weeks
    if months and days:
        raise ValueError("A recurrence rule cannot step by months and days at once.")
    rule = f"FREQ=MONTHLY;INTERVAL={months}" if months else f"FREQ=DAILY;INTERVAL={days}"
    entry.options |= {
        "rrule": f"{rule};BYHOUR={at.hour};BYMINUTE={at.minute};BYSECOND={at.second}",
        "start_time": first,
        "end_time": datetime.combine(last, time.max, zone).astimezone(UTC) if last else None,
        "timezone": zone.key,
    }
    entry.differences += clock_change_differences({at.hour}, zone, now)


def _read_bounds(entry: Entry, state: State) -> ZoneInfo:
    zone, start, end = named_zone(state["timezone"]), _moment(state["start_date"]), _moment(state["end_date"])
    entry.old += f" {zone}" + settings_text(start_date=start, end_date=end)
    entry.options |= {"timezone": zone.key, "start_time": start, "end_time": end}
    return zone


def _moment(value: object) -> datetime | None:
    return None if value is None else expect(value, datetime).astimezone(UTC)


_TRIGGERS = {
    "DateTrigger": _read_date,
    "IntervalTrigger": _read_interval,
    "CronTrigger": _read_cron,
    "CalendarIntervalTrigger": _read_calendar_interval,
}

"""A plan as text for a terminal, or as JSON."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from django.conf import settings

from django_tickwheel.engine.definition import changes_between
from django_tickwheel.functions.commands import PREFIX
from django_tickwheel.functions.targets import CELERY
from django_tickwheel.importers.entry import Entry, Status, brief
from django_tickwheel.importers.plan import Plan


def as_json(plan: Plan) -> str:
    counts = plan.counts
    report = {
        "source": plan.name,
        "counts": {status.name.lower(): counts[status] for status in Status},
        "register": _registrations(plan),
        "notes": plan.notes,
        "schedules": [
            {
                "key": entry.key,
                "status": entry.status.name.lower(),
                "reason": entry.reason,
                "old": entry.old,
                "new": _new_options(entry),
                "paused": bool(entry.pause_note),
                "pause_note": entry.pause_note,
                "next": [instant.isoformat() for instant in entry.instants],
                "differences": entry.differences,
            }
            for entry in plan.entries
        ],
    }
    return json.dumps(report)


def as_text(plan: Plan, *, problems_only: bool = False) -> Iterator[Iterable[str]]:
    """Paragraphs of lines, not yet escaped. What needs attention comes last, where it stays on the screen."""
    statuses = list(Status)
    for entry in sorted(plan.entries, key=lambda entry: statuses.index(entry.status)):
        if not problems_only or entry.status in (Status.UNREGISTERED, Status.UNTRANSLATABLE):
            yield _entry_lines(entry)
    if registrations := _registrations(plan):
        yield _settings_lines(registrations)
    if plan.entries and plan.notes and not problems_only:
        yield plan.notes


def summary(plan: Plan) -> str:
    counts = plan.counts
    parts = ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])
    return f"Schedules in {plan.name}: {parts or 'none'}."


def _entry_lines(entry: Entry) -> Iterator[str]:
    yield f"{brief(entry.key)}: {entry.status}"
    if entry.old:
        yield f"  old      {entry.old}"
    if options := _new_options(entry):
        head = [options.pop(name) for name in ("function", "trigger", "trigger_config")]
        rest = "".join(f", {name}={brief(str(value))}" for name, value in options.items())
        yield "  new      {}, {} {}".format(*head) + rest
        if entry.instants:
            yield "  next     " + ", ".join(each.isoformat(" ", "seconds") for each in entry.instants)
        if entry.pause_note:
            yield f"  paused   {entry.pause_note}"
        yield from (f"  differs  {difference}" for difference in entry.differences)
    if entry.reason:
        yield f"  reason   {entry.reason}"


def _new_options(entry: Entry) -> dict[str, Any] | None:
    if entry.definition is None:
        return None
    options = {name: new for name, (_old, new) in changes_between(None, entry.definition).items()}
    if options["name"] == options.pop("key"):
        del options["name"]
    return options


def _registrations(plan: Plan) -> dict[str, list[str]]:
    paths = plan.unregistered
    lists = {
        "FUNCTIONS": [path for path in paths if not path.startswith(PREFIX)],
        "COMMANDS": [path.removeprefix(PREFIX) for path in paths if path.startswith(PREFIX)],
    }
    return {setting: names for setting, names in lists.items() if names}


def _settings_lines(registrations: dict[str, list[str]]) -> Iterator[str]:
    """Code to paste below the project's TICKWHEEL setting, which keeps what that has."""
    present = getattr(settings, "TICKWHEEL", {})
    yield "# Check this list, and add it at the end of your settings. @register does the same for a function."
    yield "TICKWHEEL = {"
    if present:
        yield "    **TICKWHEEL,"
    for setting, names in registrations.items():
        yield f'    "{setting}": ['
        if setting in present:
            yield f'        *TICKWHEEL["{setting}"],'
        for name in names:
            if _can_be_listed(name, setting):
                yield f"        {json.dumps(name, ensure_ascii=False)},"
            else:
                yield f"        # {name!a} is not an import path: give its own."
        yield "    ],"
    yield "}"


def _can_be_listed(name: str, setting: str) -> bool:
    is_path = all(part.isidentifier() for part in name.split(".")) and ("." in name or setting == "COMMANDS")
    return name.isprintable() and (is_path or name.startswith(f"{CELERY}:"))

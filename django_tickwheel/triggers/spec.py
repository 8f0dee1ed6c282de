"""A task's schedule options, validated and reduced to the one form that is stored."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from django.conf import settings
from django.utils.translation import gettext as _

from django_tickwheel.errors import InvalidTask
from django_tickwheel.instants import MILLISECOND, SECOND, Micros, to_datetime

from . import custom
from .calendars import normalize_calendar_name
from .cron import check_cron, split_crontab
from .durations import format_span, parse_span
from .moments import parse_moment, parse_zone
from .refusals import short_text
from .rrule import check_rrule
from .rrule_syntax import parse_rule
from .series import BrokenTrigger

LONGEST_CONFIG = 1000
SHORTEST_STEP = 10 * MILLISECOND
MOST_CALENDARS = 50

_TRIGGER_OPTIONS = ("at", "interval", "repeat_after", "cron", "rrule", "trigger")
SCHEDULE_OPTIONS = frozenset(
    {
        *_TRIGGER_OPTIONS,
        "trigger_config",
        "start_time",
        "end_time",
        "timezone",
        "jitter",
        "exclude",
        "on_excluded",
    }
)
POLICIES = ("skip", "next", "previous", "recount")
_POLICY_SYNONYMS = {"": "skip", "following": "next", "preceding": "previous", "prev": "previous"}
# Any instant will do to see whether a trigger counts from its argument.
_SAMPLE_INSTANT = 1_900_000_007 * SECOND


class ScheduleSpec(NamedTuple):
    trigger: str
    trigger_config: str
    start_time: Micros | None  # Both ends are inclusive.
    end_time: Micros | None
    timezone: str
    jitter: Micros
    exclude: tuple[str, ...]
    on_excluded: str = "skip"
    injected: custom.Trigger | None = None  # This is an instance of an unregistered type.


def read_schedule(options: Mapping[str, Any]) -> ScheduleSpec:
    """Validate the SCHEDULE_OPTIONS among `options`, where None means not given."""
    get = options.get
    chosen = _chosen_trigger(options)
    start = end = injected = None
    # `option` names what is being read, for the one handler. A `blame` block for each would triple the cost.
    option = "timezone"
    try:
        zone = parse_zone(settings.TIME_ZONE if get(option) is None else get(option))
        if chosen == "cron" or (chosen == "trigger" and _names_cron(get("trigger"))):
            line = get(option := "cron" if chosen == "cron" else "trigger_config")
            if isinstance(line, str) and "=" in line:
                zone = _crontab_zone(line, zone, given=get("timezone") is not None)
        if (value := get(option := "start_time")) is not None:
            start = parse_moment(value, zone)
        if (value := get(option := "end_time")) is not None:
            end = parse_moment(value, zone, as_end=True)
            if start is not None and end < start:
                raise ValueError(_("The end time is before the start time."))
        jitter = 0 if (value := get(option := "jitter")) is None else parse_span(value)
        exclude = () if (value := get(option := "exclude")) is None else _read_exclude(value)

        value = options[option := chosen]
        if isinstance(value, custom.Trigger) and chosen == "trigger":
            kind, config, injected = _read_instance(value)
        else:
            kind = "date" if chosen == "at" else chosen
            if chosen == "trigger":
                kind = _read_type_name(value)
                value = "" if get(option := "trigger_config") is None else get(option)
            if kind == "rrule" and start is not None:
                start -= start % SECOND
            config = _read_config(kind, value, zone, start, end)
        policy = "skip"
        if (value := get(option := "on_excluded")) is not None and value != policy:
            policy = _read_policy(value)
            _check_policy(policy, kind, config, injected, zone)
    except ValueError as error:
        raise InvalidTask({option: str(error)}) from error
    return ScheduleSpec(kind, config, start, end, zone.key, jitter, exclude, policy, injected)


def _chosen_trigger(options: Mapping[str, Any]) -> str:
    given = [name for name in _TRIGGER_OPTIONS if options.get(name) is not None]
    if not given:
        raise InvalidTask(
            {"trigger": _("Give one of %(options)s.") % {"options": ", ".join(_TRIGGER_OPTIONS)}}
        )
    if len(given) > 1:
        message = _("Give exactly one trigger, not %(options)s.") % {"options": " + ".join(given)}
        raise InvalidTask(dict.fromkeys(given, message))
    if options.get("trigger_config") is not None and not isinstance(options.get("trigger"), str):
        raise InvalidTask({"trigger_config": _("This goes only with a type name given as trigger.")})
    return given[0]


def _names_cron(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == "cron"


def _crontab_zone(line: str, zone: ZoneInfo, *, given: bool) -> ZoneInfo:
    named = split_crontab(short_text(line, LONGEST_CONFIG))[1] or zone
    if given and named.key != zone.key:
        raise ValueError(
            _("This line is in %(named)s, but the task's time zone is %(zone)s. Make them the same.")
            % {"named": named, "zone": zone}
        )
    return named


def _read_type_name(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(_("Expected a trigger's type name or an instance of Trigger."))
    name = custom.find_type_name(short_text(value, 200))
    if name is None:
        raise ValueError(
            _("Unknown trigger type %(name)r. The known ones are %(known)s.")
            % {"name": value, "known": ", ".join(custom.trigger_types())}
        )
    return name


def _read_config(kind: str, value: object, zone: ZoneInfo, start: Micros | None, end: Micros | None) -> str:
    if kind in ("interval", "repeat_after"):
        step = parse_span(value)
        if step < SHORTEST_STEP:
            raise ValueError(_("Too short: the minimum is 10 ms."))
        return format_span(step)
    if kind == "date":
        at = parse_moment(value, zone)
        if (start is not None and at < start) or (end is not None and at > end):
            raise ValueError(_("This never fires: it lies outside the start and end times."))
        return to_datetime(at).isoformat()
    text = short_text(value, LONGEST_CONFIG)
    if kind == "cron":
        return check_cron(text, zone)
    if kind == "rrule":
        return check_rrule(text, zone, start)
    return _config_of(custom.rebuild(kind, text), must_rebuild=True)


def _read_instance(trigger: custom.Trigger) -> tuple[str, str, custom.Trigger | None]:
    name = short_text(custom.type_name_of(trigger), custom.LONGEST_TYPE_NAME)
    if custom.registered.get(name) is type(trigger):
        return name, _config_of(trigger, must_rebuild=True), None
    if custom.find_type_name(name):
        raise ValueError(_("The trigger type name %(name)r belongs to another class.") % {"name": name})
    return name, _config_of(trigger, must_rebuild=False), trigger


def _config_of(trigger: custom.Trigger, *, must_rebuild: bool) -> str:
    config = getattr(trigger, "config", None if must_rebuild else "")
    if not isinstance(config, str) or re.search("[\0\ud800-\udfff]", config):
        raise ValueError(_("The trigger's config must be text that a database can store."))
    short_text(config, LONGEST_CONFIG)
    if must_rebuild and getattr(custom.rebuild(trigger.type_name, config), "config", None) != config:
        raise ValueError(
            _("from_config(%(config)r) gives a trigger with another config, so this one cannot be stored.")
            % {"config": config}
        )
    return config


def _read_exclude(value: object) -> tuple[str, ...]:
    if isinstance(value, str):
        value = [name for name in short_text(value, 10_000).split(",") if name.strip()]
    if not isinstance(value, Iterable):
        raise ValueError(_("Expected a list of calendar names."))
    names = list(islice(value, MOST_CALENDARS + 1))
    if len(names) > MOST_CALENDARS:
        raise ValueError(_("Too many calendars: the limit is %(limit)s.") % {"limit": MOST_CALENDARS})
    return tuple(sorted({normalize_calendar_name(name) for name in names}))


def _read_policy(value: object) -> str:
    word = re.sub(r"[\s_-]+", "", short_text(value, 100).lower())
    word = re.sub("(?<=.)(working|business|work)day$", "", word)
    word = _POLICY_SYNONYMS.get(word, word)
    if word not in POLICIES:
        raise ValueError(
            _("%(text)r is not one of %(choices)s.") % {"text": value, "choices": ", ".join(POLICIES)}
        )
    return word


def _check_policy(
    policy: str, kind: str, config: str, injected: custom.Trigger | None, zone: ZoneInfo
) -> None:
    """Refuses an `on_excluded` that has no meaning for this trigger."""
    if policy == "skip":
        return
    if kind == "repeat_after":
        raise ValueError(
            _("A delay after each run has no fixed instants to move: the task waits out the excluded time.")
        )
    if policy == "recount":
        if kind != "rrule" or not parse_rule(config).bysetpos:
            raise ValueError(
                _(
                    "Only a recurrence rule with BYSETPOS has days to recount. "
                    "Move the run to the next or previous working day instead."
                )
            )
        if parse_rule(config).freq not in ("YEARLY", "MONTHLY", "WEEKLY"):
            raise ValueError(_("This rule's BYSETPOS counts within one day, so it has no days to recount."))
    elif kind not in custom.BUILT_IN:
        series = custom.CustomSeries(custom.trigger_of(kind, config, injected), zone)
        try:
            relative = series.is_relative(_SAMPLE_INSTANT)
        except BrokenTrigger as error:
            raise ValueError(str(error)) from error
        if relative:
            raise ValueError(_("This trigger counts from its last instant, so it has no fixed ones to move."))

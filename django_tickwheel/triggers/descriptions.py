"""A schedule in words."""

from contextlib import suppress
from functools import lru_cache

from django.utils.translation import get_language, ngettext, override
from django.utils.translation import gettext as _

from django_tickwheel.instants import Micros, to_datetime, to_timedelta
from django_tickwheel.language import in_own_language, is_translated

from . import custom
from .durations import describe_duration, leading_amount, parse_duration
from .moments import parse_moment, parse_zone
from .spec import ScheduleSpec


def describe(spec: ScheduleSpec) -> str:
    """Never raises: a schedule that is unknown or damaged is shown as it is stored."""
    try:
        if spec.trigger in custom.BUILT_IN:
            return _cached_description(spec, get_language())
        return _describe(spec)
    except (Exception, SystemExit):
        return f"{spec.trigger} {spec.trigger_config}".strip()


@lru_cache(maxsize=4096)
def _cached_description(spec: ScheduleSpec, language: str | None) -> str:
    return _describe(spec)


def _describe(spec: ScheduleSpec) -> str:
    """The description is wholly in the active language if that can be done, or else wholly in another."""
    from .cron_words import Untranslated

    # cron-descriptor and custom triggers have translations of their own. Our phrases need a catalog.
    brings_its_words = spec.trigger == "cron" or spec.trigger not in custom.BUILT_IN
    if is_translated() or (brings_its_words and not _options(spec)):
        with suppress(Untranslated):
            return _joined(spec)
    with suppress(Untranslated), in_own_language():
        return _joined(spec)
    with override("en"):
        return _joined(spec)


def _joined(spec: ScheduleSpec) -> str:
    bounded = spec.start_time is not None or spec.end_time is not None
    on_the_clock = bounded or spec.exclude or spec.trigger in ("date", "cron", "rrule")
    return ", ".join([_trigger(spec), *_options(spec)]) + (f" ({spec.timezone})" if on_the_clock else "")


def _options(spec: ScheduleSpec) -> list[str]:
    parts = []
    if spec.start_time is not None:
        parts.append(_("from %(time)s") % {"time": _local(spec.start_time, spec)})
    if spec.end_time is not None:
        parts.append(_("until %(time)s") % {"time": _local(spec.end_time, spec)})
    if spec.exclude:
        parts.append(_excluding(spec.on_excluded) % {"calendars": ", ".join(spec.exclude)})
    if spec.jitter:
        parts.append(_("up to %(span)s later") % {"span": describe_duration(to_timedelta(spec.jitter))})
    return parts


def _excluding(policy: str) -> str:
    return {
        "skip": _("except %(calendars)s"),
        "next": _("moved to the next working day if excluded by %(calendars)s"),
        "previous": _("moved to the previous working day if excluded by %(calendars)s"),
        "recount": _("not counting days excluded by %(calendars)s"),
    }[policy]


def _trigger(spec: ScheduleSpec) -> str:
    # These load locale data and Django's templates, which most processes never need.
    from .cron_words import describe_cron
    from .rrule_words import describe_rrule

    config = spec.trigger_config
    match spec.trigger:
        case "date":
            return _("Once at %(time)s") % {"time": _local(parse_moment(config, parse_zone("UTC")), spec)}
        case "interval":
            span = parse_duration(config)
            # The count chooses the grammar of languages that need it.
            every = ngettext("Every %(span)s", "Every %(span)s", leading_amount(span))
            return every % {"span": describe_duration(span)}
        case "repeat_after":
            return _("%(span)s after each run ends") % {"span": describe_duration(parse_duration(config))}
        case "cron":
            return describe_cron(config)
        case "rrule":
            return describe_rrule(config)
    return str(custom.trigger_of(spec.trigger, config, spec.injected).describe())


def _local(instant: Micros, spec: ScheduleSpec) -> str:
    moment = to_datetime(instant, parse_zone(spec.timezone))
    return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(":00")

"""When tasks are due. Nothing here uses the ORM, and only a preview reads the clock."""

from .calendars import CalendarRules, normalize_calendar_name, read_calendar
from .catch_up import Elapsed
from .custom import Trigger, register_trigger, trigger_types
from .descriptions import describe
from .durations import describe_duration, format_duration, parse_duration
from .moments import parse_moment, parse_zone
from .previews import Excluded, Preview, excluded_days, preview, preview_with_excluded
from .schedule import Schedule
from .series import BrokenTrigger, UnknownTrigger
from .spec import SCHEDULE_OPTIONS, ScheduleSpec, read_schedule

__all__ = [
    "SCHEDULE_OPTIONS",
    "BrokenTrigger",
    "CalendarRules",
    "Elapsed",
    "Excluded",
    "Preview",
    "Schedule",
    "ScheduleSpec",
    "Trigger",
    "UnknownTrigger",
    "describe",
    "describe_duration",
    "excluded_days",
    "format_duration",
    "normalize_calendar_name",
    "parse_duration",
    "parse_moment",
    "parse_zone",
    "preview",
    "preview_with_excluded",
    "read_calendar",
    "read_schedule",
    "register_trigger",
    "trigger_types",
]

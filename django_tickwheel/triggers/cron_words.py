"""A cron expression in words. cron-descriptor validates nothing, so it only sees the plainest spelling."""

import re
from typing import Any

from cron_descriptor import ExpressionDescriptor, Options  # type: ignore[import-untyped]
from django.utils.translation import get_language, to_locale
from django.utils.translation import gettext as _

from .cron import Cron, normalize_cron
from .cron_syntax import MONTH, WEEKDAY, Field, Fields


def describe_cron(text: str) -> str:
    fields = Cron(normalize_cron(text)).fields
    fields = fields._replace(month=_numbered(MONTH, fields.month), weekday=_numbered(WEEKDAY, fields.weekday))
    if "*" in (fields.day, fields.weekday):
        return str(_descriptor(fields).get_description())
    # cron-descriptor drops the "or" beside a weekday with # or L, so the halves are joined here.
    by_day = _descriptor(fields._replace(weekday="*", month="*", year="*"))
    by_weekday = _descriptor(fields._replace(day="*"))
    weekdays = by_weekday.get_day_of_week_description().lstrip(", ").removeprefix("only ")
    either = _("%(days)s, or %(weekdays)s") % {"days": by_day.get_description(), "weekdays": weekdays}
    return f"{either}{by_weekday.get_month_description()}{by_weekday.get_year_description()}"


def _descriptor(fields: Fields) -> Any:
    language = to_locale(get_language() or "en")
    locale = language if "_" in language else f"{language}_{language.upper()}"
    options = Options(locale_code=locale, use_24hour_time_format=True)
    return ExpressionDescriptor(" ".join(fields).upper(), options)


def _numbered(field: Field, text: str) -> str:
    """Names as numbers, and steps as lists: "every 2 days of the week" would not say which."""
    name = "[a-km-z]+" if field is WEEKDAY else "[a-z]+"  # Keep the L of "friL".
    return ",".join(
        ",".join(map(str, field.expand(term)))
        if "/" in term
        else re.sub(name, lambda match: str(field.number(match[0], text)), term)
        for term in text.split(",")
    )

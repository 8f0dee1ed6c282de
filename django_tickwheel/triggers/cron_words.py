"""A cron expression in words. cron-descriptor validates nothing, so it only sees the plainest spelling."""

import calendar
import re
from functools import cache
from importlib.resources import files
from typing import Any

from cron_descriptor import ExpressionDescriptor, Options  # type: ignore[import-untyped]
from cron_descriptor.GetText import GetText  # type: ignore[import-untyped]
from django.utils.dates import MONTHS, WEEKDAYS
from django.utils.translation import get_language, pgettext, to_locale
from django.utils.translation import gettext as _

from django_tickwheel.language import is_translated

from .cron import Cron, normalize_cron
from .cron_syntax import MONTH, WEEKDAY, Field, Fields

_ENGLISH = "en_US"
_CATALOGS = {"zh_Hans": "zh_CN", "zh_Hant": "zh_TW", "zh_HK": "zh_TW", "zh_MO": "zh_TW", "no": "nb_NO"}
# cron-descriptor's German says "am 13 Tag", without the point that makes the number an ordinal.
_CORRECTIONS = {", am {0} Tag des Monats": ", am Tag {0} des Monats"}


class Untranslated(Exception):
    """Part of the description cannot be put in the active language."""


class _WholeCatalog:
    """cron-descriptor leaves out each phrase that a language lacks, which can change the meaning."""

    def __init__(self, locale: str) -> None:
        self._local, self._english = _phrases(locale), _phrases(_ENGLISH)

    def gettext(self, phrase: str) -> str:
        if not (words := self._local.gettext(phrase)) and self._english.gettext(phrase):
            raise Untranslated
        return _CORRECTIONS.get(words, str(words))


def describe_cron(text: str) -> str:
    """Raises `Untranslated`."""
    fields = Cron(normalize_cron(text)).fields
    fields = Fields(*("*" if "*" in field.split(",") else field for field in fields))  # "5,*" is "*".
    fields = fields._replace(month=_numbered(MONTH, fields.month), weekday=_numbered(WEEKDAY, fields.weekday))
    fields = fields._replace(weekday=fields.weekday.replace("0-7", "0-6"))
    if fields.minute == "0" and "-" in fields.hour:  # cron-descriptor 1 would leave out the minute.
        fields = fields._replace(minute="00")
    # cron-descriptor garbles a list that holds L, W or #, so each kind of day is described by itself.
    ways = [fields._replace(day=day, weekday="*") for day in _kinds_of_day(fields.day)]
    ways += [fields._replace(day="*", weekday=weekday) for weekday in _kinds_of_day(fields.weekday)]
    if len(ways) <= 1:
        return _described(fields, "get_description")
    either = _("%(days)s, or %(weekdays)s")
    if not is_translated():
        raise Untranslated
    # Translators: The word that begins cron-descriptor's "only on Friday", with any space after it.
    only = pgettext("cron", "only ")
    words = _described(ways[0]._replace(month="*", year="*"), "get_description")
    for way in ways[1:]:
        part = "get_day_of_week_description" if way.day == "*" else "get_day_of_month_description"
        words = either % {"days": words, "weekdays": _described(way, part).lstrip(", ").removeprefix(only)}
    return words + "".join(_described(ways[0], f"get_{part}_description") for part in ("month", "year"))


def _kinds_of_day(text: str) -> list[str]:
    terms = [] if text == "*" else text.split(",")
    special = [term for term in terms if re.search("[lw#]", term)]
    plain = ",".join(term for term in terms if term not in special)
    return [plain, *special] if plain else special


def _described(fields: Fields, part: str) -> str:
    options = Options()
    options.locale_code, options.use_24hour_time_format = _catalog(), True
    descriptor = ExpressionDescriptor(" ".join(fields).upper(), options)
    descriptor.get_text.trans = _WholeCatalog(options.locale_code)
    try:
        words = str(getattr(descriptor, part)())
    except Exception as error:  # Some of its catalogs have broken phrases, and it may raise anything.
        raise Untranslated from error
    if "{" in words:
        raise Untranslated
    words = words.replace(" 00 ", " 0 ")
    # cron-descriptor 1 names days and months in the process's locale.
    names = dict(zip(calendar.day_name, WEEKDAYS.values(), strict=True))
    names |= dict(zip(calendar.month_name[1:], MONTHS.values(), strict=True))
    any_name = "|".join(map(re.escape, names))
    return re.sub(rf"(?<![A-Za-z])({any_name})(?![a-z])", lambda name: str(names[name[0]]), words)


def _catalog() -> str:
    """The name of cron-descriptor's catalog for the active language."""
    locale = to_locale(get_language() or "en")
    language = locale.partition("_")[0]
    known = _known_catalogs()
    if (wanted := _CATALOGS.get(locale, locale)) in known:
        return wanted
    # Chinese catalogs differ in script, so one cannot stand in for another.
    if language != "zh" and (related := [name for name in known if name.startswith(f"{language}_")]):
        return related[0]
    raise Untranslated


@cache
def _known_catalogs() -> list[str]:
    folder = files("cron_descriptor") / "locale"
    return sorted(file.name.removesuffix(".mo") for file in folder.iterdir() if file.name.endswith(".mo"))


@cache
def _phrases(locale: str) -> Any:
    return GetText(locale).trans


def _numbered(field: Field, text: str) -> str:
    """Names as numbers, and steps as lists: "every 2 days of the week" would not say which."""
    name = "[a-km-z]+" if field is WEEKDAY else "[a-z]+"  # Keep the L of "friL".
    return ",".join(
        ",".join(map(str, field.expand(term)))
        if "/" in term
        else re.sub(name, lambda match: str(field.number(match[0], text)), term)
        for term in text.split(",")
    )

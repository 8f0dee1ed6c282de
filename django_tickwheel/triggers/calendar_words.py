"""Words beside a date that say how often, how long or in which zone, and so must not be dropped as a name."""

import re

from .date_spellings import Spelling

WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)(?:s|r|rs|day|sday|nesday|rsday|urday)?\b"

_DAILY = r"daily|nightly|(?:every|each) (?:day|night)|täglich|每天"
_YEARLY = r"yearly|annual(?:ly)?|(?:every|each) year|jährlich|jedes jahr|每年"
_AGAIN = r"recurring|recurs|repeat(?:s|ed|ing)?"
_OFTEN = (
    rf"\b(?:{_DAILY}|{_YEARLY}|{_AGAIN}|(?:bi)?(?:week|month)ly|fortnightly|quarterly|wöchentlich|monatlich)"
)
_UNIT = r"(?:(?:day|night|week|weekday|weekend|month|quarter|year|hour)s?|tagen?|wochen?)\b"
_REPEATS = (
    rf"{_OFTEN}(?:\W*$| (?:on|at|in|from|until|for)\b)|\b(?:every|each) (?:\w+ )?(?:{_UNIT}|{WEEKDAY})"
    r"|\bjede[nrs]? (?:\w+tag|mittwoch|woche|monat|jahr)\b|每[天周月年]"
)
_AMOUNT = r"(?:[0-9]+|an?|one|two|three|four|five|six|seven|eight|nine|ten)"
_ONE_DAY = r"\b(?:1|a|one) day\b"
_LASTS = rf"(?:\b(?:for|für|plus|next|lasts) |\+ ?){_AMOUNT} ?(?:{_UNIT}|[dwh]\b)|\b{_AMOUNT} ?{_UNIT}\W*$"
_ABBREVIATION = r"(?:utc|gmt|msk|[mo]es?z|[ce]es?t|[ecmp][sd]t|[bjk]st|a[ecw][sd]t)"
_REGION = r"(?:eastern|central|mountain|pacific|atlantic)"
_ZONE_NAME = rf"z|(?:us )?{_REGION}|(?:[a-z]|[acew]e|a[ckw]|nz|hk|sg|br)[sd]?t|[a-z]+/[a-z_/]+"
_ZONE = (
    rf"^ ?\+|^\W*(?:{_ZONE_NAME})\W*$|^\W*{_ABBREVIATION}\b|\b{_ABBREVIATION}\W*$"
    rf"|\b(?:{_REGION}|standard|daylight|european) time\b|北京时间"
)
_TIME_OF_A_PLACE = r"^\W*(?!local )(?:\w+ ){1,2}time\W*$"


def says_when(words: str, found: list[Spelling], *, has_end: bool, comes_last: bool) -> bool:
    """Whether `words` say more about the time than the dates `found` in their line do."""
    timed = any(each.time() for each in found)
    # "Daily" adds nothing to a time of day, nor "every year" to a date without a year.
    if not any(each.has_year for each in found):
        implied = _YEARLY if found[0].has_date else _DAILY
        words = re.sub(rf"\b(?:{implied}|{_AGAIN})\b", "", words)
    doubtful = [_REPEATS]
    if not has_end:
        words = re.sub(_ONE_DAY, "", words)
        doubtful.append(_LASTS)
    if timed:
        # "Weekly market" may name a day, but hours that are called "weekly backup" are likely to repeat.
        doubtful += [_ZONE, rf"{_OFTEN}\b"]
    if timed and comes_last:
        doubtful.append(_TIME_OF_A_PLACE)
    return bool(re.search("|".join(doubtful), words))

"""What a crontab has around its time fields: comments, variables and the time zone."""

import re
from functools import lru_cache
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _

from .moments import parse_zone

_ZONE = re.compile(r"(?:CRON_)?TZ\s*=\s*[\"']?:?([^\s\"']*)[\"']?\s*", re.IGNORECASE)
_VARIABLE = re.compile(r"(?:MAILTO|MAILFROM|PATH|SHELL|HOME)\s*=\s*\S*")


@lru_cache(maxsize=8192)
def split_crontab(text: str) -> tuple[str, ZoneInfo | None]:
    """The expression, and the zone that a CRON_TZ or TZ before it names."""
    zone = None
    lines: list[str] = []
    for line in text.splitlines():
        line = re.split(r"(?:^|\s)#", line, maxsplit=1)[0].strip()
        if not lines and (named := _ZONE.match(line)):
            zone, line = parse_zone(named[1]), line[named.end() :]
        if line and not _VARIABLE.fullmatch(line):
            lines.append(line)
    if sum(line.startswith("@") or len(line.split()) >= 5 for line in lines) > 1:
        raise ValueError(_("This holds several crontab lines. Make a task for each."))
    expression = re.sub(r"^([\"'`])(.*)\1$", r"\2", " ".join(" ".join(lines).split()))
    return re.sub(" ?, ?", ",", expression).replace(" - ", "-"), zone

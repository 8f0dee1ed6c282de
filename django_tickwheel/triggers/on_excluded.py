"""The `on_excluded` option: its spellings, and the triggers for which each value has a meaning."""

import re
from zoneinfo import ZoneInfo

from django.utils.translation import gettext as _

from django_tickwheel.instants import SECOND

from . import custom
from .refusals import short_text
from .rrule_syntax import parse_rule
from .series import BrokenTrigger

POLICIES = ("skip", "next", "previous", "recount")
_OTHER_WORDS = {"": "skip", "following": "next", "preceding": "previous", "prev": "previous"}
# Any instant will do to see whether a trigger counts from its argument.
_SAMPLE_INSTANT = 1_900_000_007 * SECOND


def read_policy(value: object) -> str:
    word = re.sub(r"[\s_-]+", "", short_text(value, 100).lower())
    word = re.sub("(?<=.)(working|business|work)day$", "", word)
    word = _OTHER_WORDS.get(word, word)
    if word not in POLICIES:
        raise ValueError(
            _("%(text)r is not one of %(choices)s.") % {"text": value, "choices": ", ".join(POLICIES)}
        )
    return word


def check_policy(
    policy: str, kind: str, config: str, injected: custom.Trigger | None, zone: ZoneInfo
) -> None:
    if policy == "skip":
        return
    if kind == "repeat_after":
        raise ValueError(
            _("A repeat_after task has no fixed instants to move: it waits until the excluded time is over.")
        )
    if policy == "recount":
        if kind != "rrule" or not parse_rule(config).bysetpos:
            raise ValueError(
                _("Only a recurrence rule with BYSETPOS has days to recount. Use 'next' or 'previous'.")
            )
        if parse_rule(config).freq not in ("YEARLY", "MONTHLY", "WEEKLY"):
            raise ValueError(_("This rule's BYSETPOS counts within one day, so it has no days to recount."))
    elif kind not in custom.BUILT_IN:
        series = custom.CustomSeries(custom.rebuild(kind, config) if injected is None else injected, zone)
        try:
            relative = series.is_relative(_SAMPLE_INSTANT)
        except BrokenTrigger as error:
            raise ValueError(str(error)) from error
        if relative:
            raise ValueError(_("This trigger counts from its last instant, so it has no fixed ones to move."))

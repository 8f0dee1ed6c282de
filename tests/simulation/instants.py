"""Which instants a task owes, worked out with plain arithmetic and none of the package's triggers."""

from typing import NamedTuple

from django_tickwheel.instants import SECOND, to_datetime, to_timedelta


class Trigger(NamedTuple):
    kind: str
    value: int  # a step, or for "at" the instant

    def option(self):
        if self.kind == "cron":
            return {"cron": f"*/{self.value // SECOND} * * * * *"}
        return {self.kind: (to_datetime if self.kind == "at" else to_timedelta)(self.value)}


class Owed:
    """Follows one task through its edits. Rows must account for `next` and its successors, in order."""

    def __init__(self, trigger, now):
        self.latest = 0
        self.accounted = set()
        self.delay_origins = set()  # every time from which a fixed delay may count
        self.paused, self.paused_at = False, 0
        self.set_trigger(trigger, now)

    def set_trigger(self, trigger, now):
        self.trigger, self.anchor = trigger, now
        self.aim(now)

    def aim(self, now):
        kind, value = self.trigger
        self.delay_origins.add(now)
        if kind == "repeat_after" or (self.paused and kind == "at"):
            self.next = None
        elif kind == "at":
            self.next = None if value in self.accounted else value
        else:
            origin = self.anchor if kind == "interval" else 0
            # After the clock has stepped back, a pause may seem to begin before the trigger was set.
            since = max(now, self.latest, origin, *([self.paused_at, self.anchor] if self.paused else []))
            self.next = origin + ((since - origin) // value + 1) * value

    def account(self, first, count):
        """Returns what is wrong with a row for these instants, if anything."""
        kind, value = self.trigger
        if first in self.accounted:
            return "is for an instant that already has a row"
        if kind != "repeat_after" and first != self.next:
            return f"is not for the next instant owed, {self.next and to_datetime(self.next)}"
        if kind == "repeat_after" and (self.paused or first - value not in self.delay_origins):
            return "is not one delay after an edit or an outcome"
        if kind in ("at", "repeat_after") and count != 1:
            return f"stands for {count} instants"
        last = first + (count - 1) * value
        self.accounted.add(first)
        self.delay_origins.add(last)
        self.latest = max(self.latest, last)
        self.next = last + value if kind in ("interval", "cron") else None
        return None

"""The range of a backfill."""

from datetime import datetime
from hashlib import sha256
from typing import Any

from django import forms
from django.db import transaction
from django.utils.translation import gettext_lazy as _

from django_tickwheel.api import scheduler
from django_tickwheel.errors import InvalidTask
from django_tickwheel.forms.times import MomentInput
from django_tickwheel.instants import to_micros
from django_tickwheel.models import PeriodicTask
from django_tickwheel.snapshots import Backfill
from django_tickwheel.templatetags.tickwheel_admin import dates_in_order


class BackfillForm(forms.Form):
    start = forms.CharField(label=_("From"), widget=MomentInput)
    end = forms.CharField(label=_("Until"), widget=MomentInput, help_text=_("Both ends are included."))
    rerun = forms.BooleanField(label=_("Also run instants that have succeeded"), required=False)
    force = forms.BooleanField(
        label=_("Go back further than the kept history"),
        required=False,
        help_text=_("There is no record of whether those instants ran."),
    )

    def __init__(self, task: PeriodicTask, data: Any) -> None:
        super().__init__(data)
        self.task = task
        self.fields["start"].help_text = _("In the task's time zone.")

    def count(self) -> Backfill | None:
        return self._backfill(dry_run=True)

    def receipt(self, instants: list[datetime]) -> str:
        """A digest of the range and the instants that a page shows. `queue` queues only what matches it."""
        shown = repr((sorted(self.cleaned_data.items()), list(map(to_micros, instants))))
        return f"{len(instants)}-{sha256(shown.encode()).hexdigest()}"

    def queue(self) -> Backfill | None:
        """None if the form has faults, or if its page showed other instants than would be queued."""
        if "counted" not in self.data:
            return self._backfill(dry_run=False)
        number = self.data["counted"].partition("-")[0][:9]
        with transaction.atomic(self.task._state.db):  # The task stays locked after the count.
            counted = self.count()
            # A range that ends in the future may have gained instants since. They were not shown.
            shown = counted.instants[: int(number)] if counted and number.isdecimal() else []
            if not shown or self.receipt(shown) != self.data["counted"]:
                return None
            return self._backfill(dry_run=False, end=shown[-1])

    def _backfill(self, **options: Any) -> Backfill | None:
        if not self.is_valid():
            return None
        try:
            return scheduler.backfill(self.task.key, **self.cleaned_data | options)
        except InvalidTask as error:
            for option, faults in error.message_dict.items():
                shown = forms.ValidationError(list(map(dates_in_order, faults)))
                self.add_error(option if option in self.fields else None, shown)
            return None

"""The range of a backfill."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from django_tickwheel.api import scheduler
from django_tickwheel.errors import InvalidTask
from django_tickwheel.forms.times import MomentInput
from django_tickwheel.models import PeriodicTask
from django_tickwheel.snapshots import Backfill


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

    def backfill(self, *, dry_run: bool) -> Backfill | None:
        if not self.is_valid():
            return None
        try:
            return scheduler.backfill(self.task.key, **self.cleaned_data, dry_run=dry_run)
        except InvalidTask as error:
            for option, faults in error.message_dict.items():
                self.add_error(option if option in self.fields else None, forms.ValidationError(faults))
            return None

"""The fields of the task form that are the same for every function. They pass text on to `define`."""

from typing import Any

from django import forms
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from django_tickwheel.admin.forms.inputs import PairsField
from django_tickwheel.forms.builder import text_field
from django_tickwheel.models import PeriodicTask


def policy_field(name: str, help_text: Any = "", label: Any = "") -> forms.ChoiceField:
    field: Any = PeriodicTask._meta.get_field(name)
    label = label or capfirst(field.verbose_name)
    return forms.ChoiceField(label=label, choices=field.choices, help_text=help_text, required=False)


def _flag(label: Any, help_text: Any = "") -> forms.BooleanField:
    return forms.BooleanField(label=label, help_text=help_text, required=False)


class OptionFields(forms.Form):
    name = text_field(_("Name"), _("What people see in lists."))
    key = text_field(_("Key"), _("Code finds the task by it. Leave it empty to have one made from the name."))
    paused = _flag(_("Add it paused"))

    queue = forms.ChoiceField(
        label=_("Queue"), help_text=_("Runs in one queue share its limits."), required=False
    )
    priority = text_field(_("Priority"), _("From -100 to 100. Higher starts first."), "0")

    max_instances = text_field(
        _("Runs at once"),
        _("How many runs of this task may go on together."),
        _("Unlimited"),
        inputmode="numeric",
    )
    overlap = policy_field("overlap", _("When a run is due while that many are still going."))
    misfire = policy_field(
        "misfire", _("When runs were due while the scheduler was down."), _("On missed runs")
    )
    misfire_grace = text_field(_("Allowed lateness"), _("How late the run may still start."), "60s")

    retries = text_field(
        _("Retries"), _("How many more times to try after a run fails."), "0", inputmode="numeric"
    )
    retry_delay = text_field(_("Retry delay"), _("Before the first retry. Later ones wait longer."), "10s")
    timeout = text_field(
        _("Timeout"), _("A run that takes longer is stopped. Such as 10m."), pgettext_lazy("duration", "None")
    )
    isolated = _flag(_("Isolated"), _("Keep it apart from other runs, so that cancelling stops it at once."))
    fresh_process = _flag(_("Fresh process"), _("Start afresh for each run. This is slower."))
    critical = _flag(_("Critical"), _("Mail the admins when it keeps failing or is overdue."))
    alert_after = text_field(
        _("Failures before an alert"),
        _("By default 3 in a row, or the first if the third could not come within an hour."),
        inputmode="numeric",
    )
    warn_after = text_field(
        _("Warn after"), _("A run that goes on longer is reported, but not stopped."), "1h"
    )
    routing = PairsField(
        label=_("Routing"), help_text=_("One on each line, such as queue = reports."), required=False
    )


SECTIONS = [
    (_("Start, end and random delay"), ["start_time", "end_time", "jitter"]),
    (_("Queue and priority"), ["queue", "priority"]),
    (_("Overlapping and missed runs"), ["max_instances", "overlap", "misfire", "misfire_grace"]),
    (
        _("Retries, timeout and alerts"),
        [
            "retries",
            "retry_delay",
            "timeout",
            "isolated",
            "fresh_process",
            "critical",
            "alert_after",
            "warn_after",
        ],
    ),
]

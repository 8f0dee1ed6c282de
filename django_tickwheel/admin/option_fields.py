"""The fields of the task form that are the same for every function. They pass text on to `define`."""

from typing import Any

from django import forms
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from django_tickwheel.admin.inputs import MomentInput, PairsField
from django_tickwheel.models import PeriodicTask


def _text(label: Any, help_text: Any = "", example: Any = "", **attrs: str) -> forms.CharField:
    widget = forms.TextInput({"placeholder": example, "autocomplete": "off", "spellcheck": "false", **attrs})
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget)


def _moment(label: Any, help_text: Any = "") -> forms.CharField:
    return forms.CharField(label=label, help_text=help_text, required=False, widget=MomentInput)


def _policy(name: str, help_text: Any) -> forms.ChoiceField:
    field: Any = PeriodicTask._meta.get_field(name)
    label = capfirst(field.verbose_name)
    return forms.ChoiceField(label=label, choices=field.choices, help_text=help_text, required=False)


def _flag(label: Any, help_text: Any = "") -> forms.BooleanField:
    return forms.BooleanField(label=label, help_text=help_text, required=False)


_CODE = {"class": "tw-code"}


class OptionFields(forms.Form):
    function = forms.ChoiceField(label=_("Function"))
    key = forms.CharField(label=_("Key"), help_text=_("Unique. Code finds the task by it."))
    name = _text(_("Name"), _("What people see. The key, if left empty."))

    trigger = forms.ChoiceField(label=_("Trigger"), widget=forms.RadioSelect)
    interval = _text(_("Every"), _("Such as 30s, 15m, 1h30m or 2 days."), "15m")
    cron = _text(
        _("Cron expression"),
        _("Minute, hour, day of month, month and weekday. A sixth field puts seconds first."),
        "0 9 * * mon-fri",
        **_CODE,
    )
    at = _moment(_("At"))
    repeat_after = _text(_("Delay"), _("Counted from the end of each run. Such as 30s or 5m."), "30s")
    rrule = _text(
        _("Rule"),
        _("RFC 5545, counted from the start time."),
        "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO;BYHOUR=9;BYMINUTE=0;BYSECOND=0",
        **_CODE,
    )
    trigger_config = _text(_("Configuration"), _("The text that this trigger is built from."), **_CODE)
    timezone = _text(_("Time zone"), _("For all times of this schedule."), list="tw-zones")
    exclude = forms.MultipleChoiceField(
        label=_("Except on"),
        help_text=_("Instants in these calendars are left out."),
        required=False,
        widget=forms.CheckboxSelectMultiple,
    )
    on_excluded = _policy("on_excluded", _("For a run that falls on such a day."))
    start_time = _moment(_("Start time"), _("No instant is earlier. An interval counts from here."))
    end_time = _moment(_("End time"), _("After it, the task is finished."))
    jitter = _text(_("Jitter"), _("Put off each start by up to this long, to spread load."), _("None"))
    paused = _flag(_("Add it paused"))

    queue = forms.ChoiceField(
        label=_("Queue"), help_text=_("Its limit and rate hold over all nodes."), required=False
    )
    priority = _text(_("Priority"), _("From -100 to 100. Higher starts first."), "0")

    max_instances = _text(_("Runs at once"), _("Over all nodes."), _("Unlimited"), inputmode="numeric")
    overlap = _policy("overlap", _("When an instant comes while that many are running."))
    misfire = _policy("misfire", _("When instants went by with no scheduler to serve them."))
    misfire_grace = _text(_("Misfire grace"), _("How late the run may still start."), "60s")

    retries = _text(_("Retries"), _("After a run fails, times out or is lost."), "0", inputmode="numeric")
    retry_delay = _text(_("Retry delay"), _("Before the first retry. Later ones wait longer."), "10s")
    timeout = _text(_("Timeout"), _("Kills the run, so it runs isolated."), _("None"))
    isolated = _flag(_("Isolated"), _("Run it in a process of its own, which cancelling kills."))
    fresh_process = _flag(_("Fresh process"), _("Give each run a new process, as cron does."))
    critical = _flag(_("Critical"), _("Mail the admins when it keeps failing or is overdue."))
    alert_after = _text(
        _("Failures before an alert"),
        _("By default 3 in a row, or the first if the third could not come within an hour."),
        inputmode="numeric",
    )
    warn_after = _text(_("Warn after"), _("A run that goes on longer is reported, but not stopped."), "1h")
    routing = PairsField(
        label=_("Routing"), help_text=_("One on each line, such as queue = reports."), required=False
    )


# The field that holds each built-in trigger's configuration.
CONFIG_FIELDS = {
    "interval": "interval",
    "cron": "cron",
    "date": "at",
    "repeat_after": "repeat_after",
    "rrule": "rrule",
}
SECTIONS = [
    (_("Start, end and jitter"), ["start_time", "end_time", "jitter", "on_excluded"]),
    (_("Queue and priority"), ["queue", "priority"]),
    (_("Overlap and misfires"), ["max_instances", "overlap", "misfire", "misfire_grace"]),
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

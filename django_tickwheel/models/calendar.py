from contextlib import suppress

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_tickwheel.models.fields import KeyField
from django_tickwheel.models.querysets import EditedQuerySet
from django_tickwheel.models.writes import EditedModel
from django_tickwheel.triggers import CalendarRules, read_calendar
from django_tickwheel.triggers.calendars import normalize_calendar_name


class Calendar(EditedModel):
    """Days and hours that tasks can leave out. Each text field holds one entry per line."""

    name = KeyField(_("name"), max_length=200, unique=True)
    holidays = models.TextField(_("public holidays"), blank=True)
    dates = models.TextField(_("dates"), blank=True)
    windows = models.TextField(_("blackout windows"), blank=True)
    declared_in = models.CharField(_("declared in"), max_length=255, blank=True, editable=False)
    fingerprints = models.JSONField(default=list, editable=False)

    objects = EditedQuerySet.as_manager()
    natural_field = "name"

    class Meta:
        verbose_name = _("calendar")
        verbose_name_plural = _("calendars")

    def __str__(self) -> str:
        return self.name

    def natural_key(self) -> tuple[str]:
        with suppress(ValueError):  # Saving says what is wrong with it.
            return (normalize_calendar_name(self.name),)
        return (self.name,)

    def rules(self) -> CalendarRules:
        return read_calendar(self.name, holidays=self.holidays, dates=self.dates, windows=self.windows)

from collections.abc import Iterable
from typing import Any

from django.db import models, router
from django.utils.translation import gettext_lazy as _

from django_tickwheel.models.fields import KeyField
from django_tickwheel.models.writes import orm_writes
from django_tickwheel.triggers import CalendarRules, read_calendar


class CalendarQuerySet(models.QuerySet[Any]):
    def update(self, **kwargs: Any) -> int:
        raise TypeError("Change calendars one by one with save(), so that their tasks are rescheduled.")

    def bulk_create(self, objs: Iterable[Any], *args: Any, **kwargs: Any) -> list[Any]:
        raise TypeError("Add calendars one by one with save(), so that they are validated.")

    def delete(self) -> tuple[int, dict[str, int]]:
        removed = orm_writes().delete_calendars(self)
        return removed, {self.model._meta.label: removed} if removed else {}

    delete.alters_data = delete.queryset_only = True  # type: ignore[attr-defined]


class Calendar(models.Model):
    """Days and hours that tasks can leave out. Each text field holds one entry per line."""

    name = KeyField(_("name"), max_length=200, unique=True)
    holidays = models.TextField(_("public holidays"), blank=True)
    dates = models.TextField(_("dates"), blank=True)
    windows = models.TextField(_("blackout windows"), blank=True)
    declared_in = models.CharField(_("declared in"), max_length=255, blank=True, editable=False)
    fingerprints = models.JSONField(default=list, editable=False)

    objects = CalendarQuerySet.as_manager()

    class Meta:
        verbose_name = _("calendar")
        verbose_name_plural = _("calendars")

    def __str__(self) -> str:
        return self.name

    def save(self, *, using: str | None = None, **kwargs: Any) -> None:
        orm_writes().save_calendar(self, using or router.db_for_write(type(self), instance=self))

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        using = using or router.db_for_write(type(self), instance=self)
        return Calendar.objects.using(using).filter(pk=self.pk).delete()

    def clean(self) -> None:
        self.name = self.rules().name

    def rules(self) -> CalendarRules:
        return read_calendar(self.name, holidays=self.holidays, dates=self.dates, windows=self.windows)

from typing import Any

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_tickwheel.functions.masking import MAY_HOLD_SECRETS, masked_changes
from django_tickwheel.models.fields import InstantField, KeyField
from django_tickwheel.models.task import PeriodicTask


class AuditEntry(models.Model):
    """Who changed what. `changes` maps each option to `[old, new]`."""

    class Action(models.TextChoices):
        ADDED = "added", _("Added")
        CHANGED = "changed", _("Changed")
        PAUSED = "paused", _("Paused")
        RESUMED = "resumed", _("Resumed")
        REMOVED = "removed", _("Removed")
        RETIRED = "retired", _("Retired")
        RUN_NOW = "run_now", _("Run now")
        CANCELLED = "cancelled", _("Run cancelled")
        BACKFILLED = "backfilled", _("Backfilled")
        LIMIT = "limit", _("Limit set")
        HELD = "held", _("Put on hold")
        RELEASED = "released", _("Released")
        ADOPTED = "adopted", _("Database adopted")
        SKIPPED = "skipped", _("Past work skipped")
        CLOCK = "clock", _("Set back to the clock")
        CALENDAR = "calendar", _("Calendar changed")

    class Source(models.TextChoices):
        ADMIN = "admin", _("Admin")
        API = "api", _("API")
        CLI = "cli", _("Command line")
        DEPLOY = "deploy", _("Deploy")

    created_at = InstantField(_("time"))
    task_key = KeyField(_("task key"), max_length=200, blank=True)
    action = models.CharField(_("action"), max_length=10, choices=Action)
    source = models.CharField(_("source"), max_length=10, choices=Source)
    actor = models.CharField(_("actor"), max_length=200, blank=True)
    changes = models.JSONField(_("changes"), default=dict, blank=True)
    note = models.TextField(_("note"), blank=True)

    class Meta:
        verbose_name = _("audit entry")
        verbose_name_plural = _("audit entries")
        default_permissions = ["view"]
        indexes = [
            models.Index(fields=["task_key", "id"], name="tickwheel_audit_task"),  # A task's trail.
            models.Index(fields=["created_at"], name="tickwheel_audit_time"),  # Pruning.
        ]

    def __str__(self) -> str:
        return f"{self.task_key} {self.action}".strip()

    @property
    def shown_changes(self) -> dict[str, Any]:
        """`changes` with secrets masked, also if they were stored before they counted as secret."""
        if not isinstance(self.changes, dict) or MAY_HOLD_SECRETS.isdisjoint(self.changes):
            return self.changes  # type: ignore[no-any-return]
        old, new = self.changes.get("function") or [self._function_at_the_time()] * 2
        return masked_changes(self.changes, old, new)

    def _function_at_the_time(self) -> str:
        """An entry names the function only if that changed. Otherwise a later entry or the task does."""
        alias = self._state.db
        later = AuditEntry.objects.using(alias).filter(task_key=self.task_key, pk__gt=self.pk)
        naming = later.filter(changes__has_key="function").order_by("pk")
        if changes := naming.values_list("changes", flat=True).first():
            return str(changes["function"][0] or "")
        tasks = PeriodicTask.objects.using(alias).filter(key=self.task_key)
        return tasks.values_list("function", flat=True).first() or ""

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_tickwheel.models.fields import InstantField, KeyField, SparseIndex


class Alert(models.Model):
    """The start or the end of an incident. It is written in the transaction that finds it."""

    class Kind(models.TextChoices):
        FAILING = "task_critical", _("Failing")
        OVERDUE = "task_overdue", _("Overdue")
        RECOVERED = "task_recovered", _("Recovered")

    created_at = InstantField(_("time"))
    kind = models.CharField(_("kind"), max_length=20, choices=Kind)
    task_key = KeyField(_("task key"), max_length=200)
    run_id = models.BigIntegerField(_("run"), null=True, blank=True)
    reason = models.TextField(_("reason"), blank=True)
    details = models.JSONField(_("details"), default=dict, blank=True)
    unsent = models.BooleanField(_("waiting to be mailed"), default=False)

    class Meta:
        verbose_name = _("alert")
        verbose_name_plural = _("alerts")
        default_permissions = ()
        indexes = [
            models.Index(fields=["task_key", "id"], name="tickwheel_alert_task"),  # A task's incidents.
            models.Index(fields=["created_at"], name="tickwheel_alert_time"),  # Pruning.
            SparseIndex(
                fields=["unsent", "id"],
                name="tickwheel_alert_unsent",
                only=models.Q(unsent=True),
                vendors=["postgresql", "sqlite"],
            ),
        ]

    def __str__(self) -> str:
        return f"{self.task_key} {self.kind}"

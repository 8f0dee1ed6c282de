from datetime import timedelta

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_tickwheel.engine import run as engine
from django_tickwheel.instants import in_utc
from django_tickwheel.models.fields import InstantField, KeyField, LooseForeignKey, SparseIndex
from django_tickwheel.models.json_field import ExactJSONField
from django_tickwheel.models.run_reports import RunQuerySet
from django_tickwheel.models.task import PeriodicTask


class TaskRun(models.Model):
    """One attempt at one instant, or the record of instants that were skipped or missed."""

    class Status(models.TextChoices):
        QUEUED = engine.QUEUED, _("Queued")
        RUNNING = engine.RUNNING, _("Running")
        SUCCEEDED = engine.SUCCEEDED, _("Succeeded")
        FAILED = engine.FAILED, _("Failed")
        TIMED_OUT = engine.TIMED_OUT, _("Timed out")
        CANCELLED = engine.CANCELLED, _("Cancelled")
        SKIPPED = engine.SKIPPED, _("Skipped")
        MISSED = engine.MISSED, _("Missed")
        LOST = engine.LOST, _("Lost")
        SENT = engine.SENT, _("Sent")
        DEFERRED = engine.DEFERRED, _("Deferred")

    class Origin(models.TextChoices):
        SCHEDULE = engine.SCHEDULE, _("Schedule")
        MANUAL = engine.MANUAL, _("Run now")
        BACKFILL = engine.BACKFILL, _("Backfill")
        JOB = engine.JOB, _("Job")

    # No constraint, as checking it would cost every run; removing a task clears the column.
    task = LooseForeignKey(
        PeriodicTask,
        verbose_name=_("task"),
        related_name="runs",
        null=True,
        blank=True,
        on_delete=models.DO_NOTHING,
        db_constraint=False,
        db_index=False,
    )
    task_key = KeyField(_("task key"), max_length=200)
    status = models.CharField(_("status"), max_length=10, choices=Status)
    origin = models.CharField(_("origin"), max_length=10, choices=Origin, default=Origin.SCHEDULE)
    scheduled_for = InstantField(_("scheduled for"))
    # `scheduled_for` plus jitter, or when a retry, backfill or manual run became due.
    ready_at = InstantField(_("due at"), null=True, blank=True)
    started_at = InstantField(_("started"), null=True, blank=True)
    finished_at = InstantField(_("finished"), null=True, blank=True)
    attempt = models.IntegerField(_("attempt"), default=1)
    instants = models.BigIntegerField(_("instants"), default=1)
    node = models.CharField(_("node"), max_length=100, blank=True)
    reason = models.TextField(_("reason"), blank=True)
    error = models.TextField(_("error"), blank=True)
    output = models.TextField(_("output"), blank=True)
    result = models.JSONField(_("result"), null=True, blank=True)
    progress = models.JSONField(_("progress"), null=True, blank=True)  # [done, total or null]
    cancel_requested = models.BooleanField(_("cancel requested"), default=False)
    remote_id = models.CharField(_("remote id"), max_length=255, blank=True)
    function = KeyField(_("function"), max_length=255, blank=True, default="", db_default="")
    queue = KeyField(
        _("queue"), max_length=100, default=engine.DEFAULT_QUEUE, db_default=engine.DEFAULT_QUEUE
    )
    priority = models.SmallIntegerField(_("priority"), default=0, db_default=0)
    # All attempts at one instant but the first have the first one's id.
    first_attempt_id = models.BigIntegerField(_("first attempt"), null=True, editable=False)
    checkpoint = ExactJSONField(_("checkpoint"), null=True, editable=False)
    # Only a job has these four. Other runs take them from their tasks.
    args = ExactJSONField(_("positional arguments"), null=True, editable=False)
    kwargs = ExactJSONField(_("keyword arguments"), null=True, editable=False)
    options = ExactJSONField(_("options"), null=True, editable=False)
    meta = ExactJSONField(_("captured by middleware"), null=True, editable=False)

    # The scheduler's bookkeeping, as `engine.run` describes it. Only a ready run has `claimable_at`.
    isolated = models.BooleanField(default=False, db_default=False, editable=False)
    claimable_at = models.BigIntegerField(null=True, editable=False)
    free_attempts = models.IntegerField(default=0, db_default=0, editable=False)
    routine = models.BooleanField(default=False, db_default=False, editable=False)

    objects = RunQuerySet.as_manager()

    class Meta:
        verbose_name = _("run")
        verbose_name_plural = _("runs")
        default_permissions = ["view"]
        indexes = [
            # A task's history, newest first.
            models.Index(fields=["task", "id"], name="tickwheel_run_history"),
            # What a task has running, and what waits, in order.
            SparseIndex(
                fields=["status", "task", "ready_at", "id"],
                name="tickwheel_run_open",
                only=models.Q(status=engine.RUNNING) | models.Q(status=engine.QUEUED),
                vendors=["postgresql", "sqlite"],
            ),
            # Claiming, group by group.
            SparseIndex(
                fields=["queue", "priority", "function", "isolated", "claimable_at", "id"],
                name="tickwheel_run_ready",
                only=models.Q(claimable_at__isnull=False),
                vendors=["postgresql", "sqlite"],
            ),
            # The later attempts at an instant.
            SparseIndex(
                fields=["first_attempt_id"],
                name="tickwheel_run_attempts",
                only=models.Q(first_attempt_id__isnull=False),
                vendors=["postgresql", "sqlite"],
            ),
            # Pruning, reports and the run list. On PostgreSQL each running row would leave a dead entry.
            SparseIndex(
                fields=["status", "scheduled_for", "id"],
                name="tickwheel_run_timeline",
                only=~models.Q(status=engine.RUNNING),
                vendors=["postgresql"],
            ),
        ]

    def __str__(self) -> str:
        return f"{self.task_key} #{self.pk}"

    @property
    def duration(self) -> timedelta | None:
        """A lost run has none: its `finished_at` is only when it was found lost."""
        if self.status == engine.LOST or not self.started_at or not self.finished_at:
            return None
        return in_utc(self.finished_at) - in_utc(self.started_at)

    @property
    def lateness(self) -> timedelta | None:
        """How long after it was due it started. Jitter and retry delays are not lateness."""
        due = self.ready_at or self.scheduled_for
        return in_utc(self.started_at) - in_utc(due) if self.started_at else None

from datetime import datetime
from typing import Any, Self

from django.db import models
from django.utils.translation import gettext_lazy as _

from django_tickwheel.conf import Config, get_config
from django_tickwheel.engine.clock import current_time
from django_tickwheel.instants import in_utc, to_datetime, to_micros
from django_tickwheel.models.fields import InstantField, KeyField


class NodeQuerySet(models.QuerySet[Any]):
    def live(self, now: datetime | None = None, config: Config | None = None) -> Self:
        """Nodes with a recent heartbeat. One from the future was written by a wrong clock, and is ignored."""
        instant, config = to_micros(now) if now else current_time(), config or get_config()
        beats = (instant - config.lost_after, instant + max(config.lost_after, config.overdue_after))
        return self.filter(stopped_at=None, heartbeat_at__range=list(map(to_datetime, beats)))

    def stuck_run_ids(self) -> list[int]:
        return [run_id for ids in self.values_list("stuck", flat=True) for run_id in ids]


class Node(models.Model):
    """One scheduler process. Its times are the database's, not its host's."""

    name = models.CharField(_("name"), max_length=100, unique=True)
    host = models.CharField(_("host"), max_length=255)
    pid = models.IntegerField(_("process id"))
    workers = models.IntegerField(_("workers"))
    running = models.IntegerField(_("running"), default=0)
    started_at = InstantField(_("started"))
    heartbeat_at = InstantField(_("heartbeat"))
    dispatched_at = InstantField(_("last dispatch"))  # It stands still when the dispatch loop hangs.
    recorded_until = models.BigIntegerField(default=0, db_default=0, editable=False)  # See `NodeProgress`.
    stopped_at = InstantField(_("stopped"), null=True, blank=True)
    lost = models.BooleanField(_("lost"), default=False)  # It fell silent, and another node noticed.
    skipped = models.BigIntegerField(_("skipped"), default=0)
    stuck = models.JSONField(default=list, editable=False)  # The runs that have outlasted `warn_after`.
    all_stuck = models.BooleanField(default=False, editable=False)  # Stuck runs fill all its workers.
    # What its code has: function paths, trigger types, and a fingerprint for each declared key.
    functions = models.JSONField(default=list, editable=False)
    triggers = models.JSONField(default=list, editable=False)
    queues = models.JSONField(_("queues"), default=list, editable=False)
    declarations = models.JSONField(default=dict, editable=False)

    objects = NodeQuerySet.as_manager()

    class Meta:
        verbose_name = _("node")
        verbose_name_plural = _("nodes")
        default_permissions = ["view"]

    def __str__(self) -> str:
        return self.name

    @property
    def is_hung(self) -> bool:
        """Its heartbeat goes on, but its dispatch loop stands still."""
        return (
            to_micros(in_utc(self.heartbeat_at)) - to_micros(in_utc(self.dispatched_at))
            > get_config().lost_after
        )


class Cluster(models.Model):
    """The one row with what is set for all nodes."""

    max_concurrency = models.IntegerField(null=True)
    concurrency_policy = models.CharField(max_length=10, blank=True)  # If it is empty, the settings apply.
    skipped = models.BigIntegerField(default=0)  # It takes over the counts of nodes that are pruned.
    queue_limits = models.JSONField(null=True)  # These win over the settings.
    holds = models.JSONField(null=True)  # See `engine.holds`.
    environment = models.CharField(max_length=100, blank=True, default="", db_default="")

    class Meta:
        # Its page in the admin is the overview.
        verbose_name = verbose_name_plural = _("overview")
        default_permissions = ()

    def __str__(self) -> str:
        return "cluster"


class Lock(models.Model):
    """A row that nodes lock to take turns. Nothing else writes it, so no edit can hold them up."""

    name = KeyField(max_length=150, primary_key=True)
    state = models.TextField(blank=True)  # Only the holder of the lock changes this.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name

import datetime

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import django_tickwheel.models.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Calendar",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    django_tickwheel.models.fields.KeyField(max_length=200, unique=True, verbose_name="name"),
                ),
                ("holidays", models.TextField(blank=True, verbose_name="public holidays")),
                ("dates", models.TextField(blank=True, verbose_name="dates")),
                ("windows", models.TextField(blank=True, verbose_name="blackout windows")),
                (
                    "declared_in",
                    models.CharField(blank=True, editable=False, max_length=255, verbose_name="declared in"),
                ),
                ("fingerprints", models.JSONField(default=list, editable=False)),
            ],
            options={
                "verbose_name": "calendar",
                "verbose_name_plural": "calendars",
            },
        ),
        migrations.CreateModel(
            name="Cluster",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("max_concurrency", models.IntegerField(null=True)),
                ("concurrency_policy", models.CharField(blank=True, max_length=10)),
                ("skipped", models.BigIntegerField(default=0)),
            ],
            options={
                "verbose_name": "overview",
                "verbose_name_plural": "overview",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100, unique=True, verbose_name="name")),
                ("host", models.CharField(max_length=255, verbose_name="host")),
                ("pid", models.IntegerField(verbose_name="process id")),
                ("workers", models.IntegerField(verbose_name="workers")),
                ("running", models.IntegerField(default=0, verbose_name="running")),
                ("started_at", django_tickwheel.models.fields.InstantField(verbose_name="started")),
                ("heartbeat_at", django_tickwheel.models.fields.InstantField(verbose_name="heartbeat")),
                ("dispatched_at", django_tickwheel.models.fields.InstantField(verbose_name="last dispatch")),
                (
                    "stopped_at",
                    django_tickwheel.models.fields.InstantField(
                        blank=True, null=True, verbose_name="stopped"
                    ),
                ),
                ("skipped", models.BigIntegerField(default=0, verbose_name="skipped")),
                ("functions", models.JSONField(default=list, editable=False)),
                ("triggers", models.JSONField(default=list, editable=False)),
                ("declarations", models.JSONField(default=dict, editable=False)),
            ],
            options={
                "verbose_name": "node",
                "verbose_name_plural": "nodes",
                "default_permissions": ["view"],
            },
        ),
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", django_tickwheel.models.fields.InstantField(verbose_name="time")),
                (
                    "task_key",
                    django_tickwheel.models.fields.KeyField(
                        blank=True, max_length=200, verbose_name="task key"
                    ),
                ),
                (
                    "action",
                    models.CharField(
                        choices=[
                            ("added", "Added"),
                            ("changed", "Changed"),
                            ("paused", "Paused"),
                            ("resumed", "Resumed"),
                            ("removed", "Removed"),
                            ("retired", "Retired"),
                            ("run_now", "Run now"),
                            ("cancelled", "Run cancelled"),
                            ("backfilled", "Backfilled"),
                            ("limit", "Global limit set"),
                            ("calendar", "Calendar changed"),
                        ],
                        max_length=10,
                        verbose_name="action",
                    ),
                ),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("admin", "Admin"),
                            ("api", "API"),
                            ("cli", "Command line"),
                            ("deploy", "Deploy"),
                        ],
                        max_length=10,
                        verbose_name="source",
                    ),
                ),
                ("actor", models.CharField(blank=True, max_length=200, verbose_name="actor")),
                ("changes", models.JSONField(blank=True, default=dict, verbose_name="changes")),
                ("note", models.TextField(blank=True, verbose_name="note")),
            ],
            options={
                "verbose_name": "audit entry",
                "verbose_name_plural": "audit entries",
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(fields=["task_key", "id"], name="tickwheel_audit_task"),
                    models.Index(fields=["created_at"], name="tickwheel_audit_time"),
                ],
            },
        ),
        migrations.CreateModel(
            name="PeriodicTask",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", django_tickwheel.models.fields.KeyField(max_length=200, verbose_name="key")),
                ("name", models.CharField(blank=True, max_length=200, verbose_name="name")),
                ("function", models.CharField(max_length=255, verbose_name="function")),
                ("args", models.JSONField(blank=True, default=list, verbose_name="positional arguments")),
                ("kwargs", models.JSONField(blank=True, default=dict, verbose_name="keyword arguments")),
                ("trigger", models.CharField(max_length=100, verbose_name="trigger")),
                (
                    "trigger_config",
                    models.CharField(blank=True, max_length=1000, verbose_name="trigger configuration"),
                ),
                (
                    "start_time",
                    django_tickwheel.models.fields.InstantField(
                        blank=True, null=True, verbose_name="start time"
                    ),
                ),
                (
                    "end_time",
                    django_tickwheel.models.fields.InstantField(
                        blank=True, null=True, verbose_name="end time"
                    ),
                ),
                ("timezone", models.CharField(blank=True, max_length=64, verbose_name="time zone")),
                (
                    "jitter",
                    models.DurationField(blank=True, default=datetime.timedelta, verbose_name="jitter"),
                ),
                ("exclude", models.JSONField(blank=True, default=list, verbose_name="excluded calendars")),
                (
                    "max_instances",
                    models.IntegerField(blank=True, default=1, null=True, verbose_name="runs at once"),
                ),
                (
                    "overlap",
                    models.CharField(
                        choices=[
                            ("skip", "Skip the new run"),
                            ("queue", "Queue every run"),
                            ("queue_one", "Queue one run"),
                            ("replace", "Cancel the old run"),
                        ],
                        default="skip",
                        max_length=10,
                        verbose_name="on overlap",
                    ),
                ),
                (
                    "misfire",
                    models.CharField(
                        choices=[
                            ("once", "Run the latest, however late"),
                            ("skip", "Run the latest only within the grace"),
                            ("all", "Run each in order"),
                        ],
                        default="once",
                        max_length=10,
                        verbose_name="on misfire",
                    ),
                ),
                ("misfire_grace", models.DurationField(blank=True, null=True, verbose_name="misfire grace")),
                ("retries", models.IntegerField(blank=True, default=0, verbose_name="retries")),
                (
                    "retry_delay",
                    models.DurationField(
                        blank=True, default=datetime.timedelta(seconds=10), verbose_name="retry delay"
                    ),
                ),
                ("timeout", models.DurationField(blank=True, null=True, verbose_name="timeout")),
                ("isolated", models.BooleanField(default=False, verbose_name="isolated")),
                ("critical", models.BooleanField(default=False, verbose_name="critical")),
                (
                    "alert_after",
                    models.IntegerField(blank=True, null=True, verbose_name="failures before an alert"),
                ),
                ("routing", models.JSONField(blank=True, default=dict, verbose_name="routing options")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("active", "Active"),
                            ("paused", "Paused"),
                            ("finished", "Finished"),
                            ("retired", "Retired"),
                        ],
                        default="active",
                        max_length=10,
                        verbose_name="state",
                    ),
                ),
                (
                    "next_run_at",
                    django_tickwheel.models.fields.InstantField(
                        editable=False, null=True, verbose_name="next run"
                    ),
                ),
                (
                    "consecutive_failures",
                    models.IntegerField(default=0, editable=False, verbose_name="failures in a row"),
                ),
                (
                    "created_at",
                    django_tickwheel.models.fields.InstantField(
                        default=django.utils.timezone.now, editable=False, verbose_name="added"
                    ),
                ),
                (
                    "paused_at",
                    django_tickwheel.models.fields.InstantField(
                        editable=False, null=True, verbose_name="paused"
                    ),
                ),
                ("pause_note", models.TextField(blank=True, editable=False, verbose_name="pause note")),
                (
                    "declared_in",
                    models.CharField(blank=True, editable=False, max_length=255, verbose_name="declared in"),
                ),
                ("problem", models.TextField(blank=True, editable=False, verbose_name="problem")),
                ("revision", models.BigIntegerField(default=0, editable=False)),
                ("anchor", models.BigIntegerField(default=0, editable=False)),
                ("next_at", models.BigIntegerField(editable=False, null=True)),
                ("due_at", models.BigIntegerField(default=4611686018427387904, editable=False, null=True)),
                ("served_at", models.BigIntegerField(editable=False, null=True)),
                ("waiting", models.IntegerField(default=0, editable=False)),
                ("waiting_at", models.BigIntegerField(editable=False, null=True)),
                ("alerts", models.SmallIntegerField(default=0, editable=False)),
                ("fingerprints", models.JSONField(default=list, editable=False)),
            ],
            options={
                "verbose_name": "task",
                "verbose_name_plural": "tasks",
                "permissions": [("operate_periodictask", "Can pause, resume, run and cancel task")],
                "indexes": [
                    django_tickwheel.models.fields.SparseIndex(
                        fields=["due_at"],
                        name="tickwheel_task_due",
                        only=models.Q(("due_at__isnull", False)),
                        vendors=["postgresql", "sqlite"],
                    ),
                    django_tickwheel.models.fields.SparseIndex(
                        fields=["waiting_at"],
                        name="tickwheel_task_waiting",
                        only=models.Q(("waiting_at__isnull", False)),
                        vendors=["postgresql", "sqlite"],
                    ),
                    django_tickwheel.models.fields.SparseIndex(
                        fields=["declared_in"],
                        name="tickwheel_task_declared",
                        only=models.Q(("declared_in__gt", "")),
                        vendors=["postgresql", "sqlite"],
                    ),
                ],
                "constraints": [models.UniqueConstraint(fields=("key",), name="tickwheel_task_key")],
            },
        ),
        migrations.CreateModel(
            name="TaskRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "task_key",
                    django_tickwheel.models.fields.KeyField(max_length=200, verbose_name="task key"),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("running", "Running"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("timed_out", "Timed out"),
                            ("cancelled", "Cancelled"),
                            ("skipped", "Skipped"),
                            ("missed", "Missed"),
                            ("lost", "Lost"),
                            ("sent", "Sent"),
                        ],
                        max_length=10,
                        verbose_name="status",
                    ),
                ),
                (
                    "origin",
                    models.CharField(
                        choices=[("schedule", "Schedule"), ("manual", "Run now"), ("backfill", "Backfill")],
                        default="schedule",
                        max_length=10,
                        verbose_name="origin",
                    ),
                ),
                ("scheduled_for", django_tickwheel.models.fields.InstantField(verbose_name="scheduled for")),
                (
                    "ready_at",
                    django_tickwheel.models.fields.InstantField(blank=True, null=True, verbose_name="due at"),
                ),
                (
                    "started_at",
                    django_tickwheel.models.fields.InstantField(
                        blank=True, null=True, verbose_name="started"
                    ),
                ),
                (
                    "finished_at",
                    django_tickwheel.models.fields.InstantField(
                        blank=True, null=True, verbose_name="finished"
                    ),
                ),
                ("attempt", models.IntegerField(default=1, verbose_name="attempt")),
                ("instants", models.BigIntegerField(default=1, verbose_name="instants")),
                ("node", models.CharField(blank=True, max_length=100, verbose_name="node")),
                ("reason", models.TextField(blank=True, verbose_name="reason")),
                ("error", models.TextField(blank=True, verbose_name="error")),
                ("output", models.TextField(blank=True, verbose_name="output")),
                ("result", models.JSONField(blank=True, null=True, verbose_name="result")),
                ("progress", models.JSONField(blank=True, null=True, verbose_name="progress")),
                ("cancel_requested", models.BooleanField(default=False, verbose_name="cancel requested")),
                ("remote_id", models.CharField(blank=True, max_length=255, verbose_name="remote id")),
                (
                    "task",
                    models.ForeignKey(
                        blank=True,
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="runs",
                        to="tickwheel.periodictask",
                        verbose_name="task",
                    ),
                ),
            ],
            options={
                "verbose_name": "run",
                "verbose_name_plural": "runs",
                "default_permissions": ["view"],
                "indexes": [
                    models.Index(fields=["task", "id"], name="tickwheel_run_history"),
                    django_tickwheel.models.fields.SparseIndex(
                        fields=["status", "task", "ready_at", "id"],
                        name="tickwheel_run_open",
                        only=models.Q(("status", "running"), ("status", "queued"), _connector="OR"),
                        vendors=["postgresql", "sqlite"],
                    ),
                    django_tickwheel.models.fields.SparseIndex(
                        fields=["status", "scheduled_for", "id"],
                        name="tickwheel_run_timeline",
                        only=models.Q(("status", "running"), _negated=True),
                        vendors=["postgresql"],
                    ),
                ],
            },
        ),
    ]

from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import django_tickwheel.models.fields
import django_tickwheel.models.json_field
from django_tickwheel.instants import in_utc, to_datetime
from django_tickwheel.migrations._operations import AddColumn, AlterJSONColumn

# Until this migration, a parked task had this as its `due_at`.
PARKED = 1 << 62


def mark_parked_tasks(apps: Any, schema_editor: Any) -> None:
    """Queued runs start out blocked. The first node makes ready those that may start."""
    tasks = apps.get_model("tickwheel", "PeriodicTask").objects.using(schema_editor.connection.alias)
    tasks.filter(due_at=PARKED).update(parked=True, due_at=None)


def count_waiting_runs(apps: Any, schema_editor: Any) -> None:
    alias = schema_editor.connection.alias
    tasks = apps.get_model("tickwheel", "PeriodicTask").objects.using(alias)
    queued = apps.get_model("tickwheel", "TaskRun").objects.using(alias).filter(status="queued")
    for task_id, count in queued.values_list("task").annotate(models.Count("pk")):
        tasks.filter(pk=task_id).update(waiting=count, waiting_at=0)
    tasks.filter(parked=True).update(due_at=PARKED, waiting_at=None)


def settle_moved_one_offs(apps: Any, schema_editor: Any) -> None:
    """Moving `next_run_at` left a one-off's own time as it was, so it could run at both."""
    tasks = apps.get_model("tickwheel", "PeriodicTask").objects.using(schema_editor.connection.alias)
    waiting = tasks.filter(trigger="date", next_at__isnull=False)
    for task in waiting.only("trigger_config", "next_at", "start_time", "end_time").iterator():
        if task.trigger_config != (at := to_datetime(task.next_at)).isoformat():
            start, end = task.start_time, task.end_time
            tasks.filter(pk=task.pk).update(
                trigger_config=at.isoformat(),
                start_time=start and min(in_utc(start), at),
                end_time=end and max(in_utc(end), at),
            )


class Migration(migrations.Migration):
    dependencies = [
        ("tickwheel", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Alert",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("created_at", django_tickwheel.models.fields.InstantField(verbose_name="time")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("task_critical", "Failing"),
                            ("task_overdue", "Overdue"),
                            ("task_recovered", "Recovered"),
                        ],
                        max_length=20,
                        verbose_name="kind",
                    ),
                ),
                (
                    "task_key",
                    django_tickwheel.models.fields.KeyField(max_length=200, verbose_name="task key"),
                ),
                ("run_id", models.BigIntegerField(blank=True, null=True, verbose_name="run")),
                ("reason", models.TextField(blank=True, verbose_name="reason")),
                ("details", models.JSONField(blank=True, default=dict, verbose_name="details")),
                ("unsent", models.BooleanField(default=False, verbose_name="waiting to be mailed")),
            ],
            options={
                "verbose_name": "alert",
                "verbose_name_plural": "alerts",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Lock",
            fields=[
                (
                    "name",
                    django_tickwheel.models.fields.KeyField(
                        max_length=150, primary_key=True, serialize=False
                    ),
                ),
                ("state", models.TextField(blank=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="RunSummary",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("level", models.SmallIntegerField()),
                ("task_key", django_tickwheel.models.fields.KeyField(blank=True, max_length=200)),
                ("function", django_tickwheel.models.fields.KeyField(blank=True, max_length=255)),
                ("queue", django_tickwheel.models.fields.KeyField(blank=True, max_length=100)),
                ("origin", models.CharField(blank=True, max_length=10)),
                ("status", models.CharField(max_length=10)),
                ("runs", models.BigIntegerField()),
                ("instants", models.BigIntegerField()),
                ("retried", models.BigIntegerField()),
                ("started", models.BigIntegerField()),
                ("timed", models.BigIntegerField()),
                ("total_duration", models.BigIntegerField()),
                ("total_lateness", models.BigIntegerField()),
                ("max_duration", models.BigIntegerField()),
                ("max_lateness", models.BigIntegerField()),
                ("last_finished", models.BigIntegerField()),
                ("last_scheduled", models.BigIntegerField()),
                ("first_scheduled", models.BigIntegerField()),
                ("durations", models.TextField(blank=True)),
                ("latenesses", models.TextField(blank=True)),
                ("days", models.TextField(blank=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Submission",
            fields=[
                (
                    "token",
                    django_tickwheel.models.fields.KeyField(max_length=64, primary_key=True, serialize=False),
                ),
                ("created_at", django_tickwheel.models.fields.InstantField(db_index=True)),
                ("redirect", models.TextField(blank=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="UncountedRuns",
            fields=[
                ("first_id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("last_id", models.BigIntegerField()),
                ("look_at", models.BigIntegerField(default=0)),
                ("lost", models.BooleanField(default=False)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RemoveIndex(
            model_name="periodictask",
            name="tickwheel_task_waiting",
        ),
        AddColumn(
            model_name="cluster",
            name="environment",
            field=models.CharField(blank=True, db_default="", default="", max_length=100),
        ),
        AddColumn(
            model_name="cluster",
            name="holds",
            field=models.JSONField(null=True),
        ),
        AddColumn(
            model_name="cluster",
            name="queue_limits",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="all_stuck",
            field=models.BooleanField(default=False, editable=False),
        ),
        migrations.AddField(
            model_name="node",
            name="lost",
            field=models.BooleanField(default=False, verbose_name="lost"),
        ),
        migrations.AddField(
            model_name="node",
            name="queues",
            field=models.JSONField(default=list, editable=False, verbose_name="queues"),
        ),
        migrations.AddField(
            model_name="node",
            name="recorded_until",
            field=models.BigIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="node",
            name="stuck",
            field=models.JSONField(default=list, editable=False),
        ),
        AddColumn(
            model_name="periodictask",
            name="fresh_process",
            field=models.BooleanField(db_default=False, default=False, verbose_name="fresh process"),
        ),
        AddColumn(
            model_name="periodictask",
            name="meta",
            field=django_tickwheel.models.json_field.ExactJSONField(
                editable=False, null=True, verbose_name="captured by middleware"
            ),
        ),
        AddColumn(
            model_name="periodictask",
            name="on_excluded",
            field=models.CharField(
                choices=[
                    ("skip", "Leave it out"),
                    ("next", "Move it to the next working day"),
                    ("previous", "Move it to the previous working day"),
                    ("recount", "Count only the days that are left"),
                ],
                db_default="skip",
                default="skip",
                max_length=10,
                verbose_name="on an excluded day",
            ),
        ),
        AddColumn(
            model_name="periodictask",
            name="parked",
            field=models.BooleanField(db_default=False, default=True, editable=False),
        ),
        AddColumn(
            model_name="periodictask",
            name="priority",
            field=models.SmallIntegerField(blank=True, db_default=0, default=0, verbose_name="priority"),
        ),
        AddColumn(
            model_name="periodictask",
            name="queue",
            field=django_tickwheel.models.fields.KeyField(
                db_default="default", default="default", max_length=100, verbose_name="queue"
            ),
        ),
        AddColumn(
            model_name="periodictask",
            name="ran_early_until",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        AddColumn(
            model_name="periodictask",
            name="warn_after",
            field=models.DurationField(blank=True, null=True, verbose_name="warn after"),
        ),
        AddColumn(
            model_name="taskrun",
            name="args",
            field=django_tickwheel.models.json_field.ExactJSONField(
                editable=False, null=True, verbose_name="positional arguments"
            ),
        ),
        AddColumn(
            model_name="taskrun",
            name="checkpoint",
            field=django_tickwheel.models.json_field.ExactJSONField(
                editable=False, null=True, verbose_name="checkpoint"
            ),
        ),
        AddColumn(
            model_name="taskrun",
            name="claimable_at",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        AddColumn(
            model_name="taskrun",
            name="first_attempt_id",
            field=models.BigIntegerField(editable=False, null=True, verbose_name="first attempt"),
        ),
        AddColumn(
            model_name="taskrun",
            name="free_attempts",
            field=models.IntegerField(db_default=0, default=0, editable=False),
        ),
        AddColumn(
            model_name="taskrun",
            name="function",
            field=django_tickwheel.models.fields.KeyField(
                blank=True, db_default="", default="", max_length=255, verbose_name="function"
            ),
        ),
        AddColumn(
            model_name="taskrun",
            name="isolated",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        AddColumn(
            model_name="taskrun",
            name="kwargs",
            field=django_tickwheel.models.json_field.ExactJSONField(
                editable=False, null=True, verbose_name="keyword arguments"
            ),
        ),
        AddColumn(
            model_name="taskrun",
            name="meta",
            field=django_tickwheel.models.json_field.ExactJSONField(
                editable=False, null=True, verbose_name="captured by middleware"
            ),
        ),
        AddColumn(
            model_name="taskrun",
            name="options",
            field=django_tickwheel.models.json_field.ExactJSONField(
                editable=False, null=True, verbose_name="options"
            ),
        ),
        AddColumn(
            model_name="taskrun",
            name="priority",
            field=models.SmallIntegerField(db_default=0, default=0, verbose_name="priority"),
        ),
        AddColumn(
            model_name="taskrun",
            name="queue",
            field=django_tickwheel.models.fields.KeyField(
                db_default="default", default="default", max_length=100, verbose_name="queue"
            ),
        ),
        AddColumn(
            model_name="taskrun",
            name="routine",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AlterField(
            model_name="auditentry",
            name="action",
            field=models.CharField(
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
                    ("limit", "Limit set"),
                    ("held", "Put on hold"),
                    ("released", "Released"),
                    ("adopted", "Database adopted"),
                    ("skipped", "Past work skipped"),
                    ("clock", "Set back to the clock"),
                    ("calendar", "Calendar changed"),
                ],
                max_length=10,
                verbose_name="action",
            ),
        ),
        AlterJSONColumn(
            model_name="periodictask",
            name="args",
            field=django_tickwheel.models.json_field.ExactJSONField(
                blank=True, default=list, verbose_name="positional arguments"
            ),
        ),
        # Only its default changes, for which SQLite would copy the table.
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.AlterField(
                    model_name="periodictask",
                    name="due_at",
                    field=models.BigIntegerField(editable=False, null=True),
                ),
            ]
        ),
        AlterJSONColumn(
            model_name="periodictask",
            name="kwargs",
            field=django_tickwheel.models.json_field.ExactJSONField(
                blank=True, default=dict, verbose_name="keyword arguments"
            ),
        ),
        AlterJSONColumn(
            model_name="periodictask",
            name="routing",
            field=django_tickwheel.models.json_field.ExactJSONField(
                blank=True, default=dict, verbose_name="routing options"
            ),
        ),
        migrations.AlterField(
            model_name="taskrun",
            name="origin",
            field=models.CharField(
                choices=[
                    ("schedule", "Schedule"),
                    ("manual", "Run now"),
                    ("backfill", "Backfill"),
                    ("job", "Job"),
                ],
                default="schedule",
                max_length=10,
                verbose_name="origin",
            ),
        ),
        migrations.AlterField(
            model_name="taskrun",
            name="status",
            field=models.CharField(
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
                    ("deferred", "Deferred"),
                ],
                max_length=10,
                verbose_name="status",
            ),
        ),
        migrations.AddIndex(
            model_name="periodictask",
            index=django_tickwheel.models.fields.SparseIndex(
                fields=["parked"],
                name="tickwheel_task_parked",
                only=models.Q(("parked", True)),
                vendors=["postgresql", "sqlite"],
            ),
        ),
        migrations.AddIndex(
            model_name="periodictask",
            index=django_tickwheel.models.fields.SparseIndex(
                fields=["state", "next_at"],
                name="tickwheel_task_awaiting",
                only=models.Q(("next_at__isnull", True), ("state", "active")),
                vendors=["postgresql", "sqlite"],
            ),
        ),
        migrations.AddIndex(
            model_name="taskrun",
            index=django_tickwheel.models.fields.SparseIndex(
                fields=["queue", "priority", "function", "isolated", "claimable_at", "id"],
                name="tickwheel_run_ready",
                only=models.Q(("claimable_at__isnull", False)),
                vendors=["postgresql", "sqlite"],
            ),
        ),
        migrations.AddIndex(
            model_name="taskrun",
            index=django_tickwheel.models.fields.SparseIndex(
                fields=["first_attempt_id"],
                name="tickwheel_run_attempts",
                only=models.Q(("first_attempt_id__isnull", False)),
                vendors=["postgresql", "sqlite"],
            ),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["task_key", "id"], name="tickwheel_alert_task"),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=models.Index(fields=["created_at"], name="tickwheel_alert_time"),
        ),
        migrations.AddIndex(
            model_name="alert",
            index=django_tickwheel.models.fields.SparseIndex(
                fields=["unsent", "id"],
                name="tickwheel_alert_unsent",
                only=models.Q(("unsent", True)),
                vendors=["postgresql", "sqlite"],
            ),
        ),
        AddColumn(
            model_name="runsummary",
            name="task",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="tickwheel.periodictask",
            ),
        ),
        migrations.AddIndex(
            model_name="runsummary",
            index=models.Index(fields=["level", "first_scheduled"], name="tickwheel_summary_timeline"),
        ),
        migrations.AddIndex(
            model_name="runsummary",
            index=models.Index(fields=["task", "level", "first_scheduled"], name="tickwheel_summary_task"),
        ),
        migrations.AddIndex(
            model_name="runsummary",
            index=models.Index(fields=["task_key", "level", "first_scheduled"], name="tickwheel_summary_key"),
        ),
        migrations.RunPython(mark_parked_tasks, count_waiting_runs),
        migrations.RunPython(settle_moved_one_offs, migrations.RunPython.noop),
        migrations.RemoveField(
            model_name="periodictask",
            name="waiting",
        ),
        migrations.RemoveField(
            model_name="periodictask",
            name="waiting_at",
        ),
    ]

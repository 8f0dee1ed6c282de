"""Sets of tasks that a page asks several questions about."""

from typing import Any

from django.db.models import QuerySet

from django_tickwheel.admin.queries import all_tasks

_FEW = 500


def narrowed(tasks: QuerySet[Any]) -> QuerySet[Any]:
    """The same tasks. If they are few they are given by id, so that the table is searched only once."""
    ids = list(tasks.order_by().values_list("pk", flat=True)[:_FEW])
    return all_tasks().filter(pk__in=ids) if len(ids) < _FEW else tasks


def of_tasks(rows: QuerySet[Any], tasks: QuerySet[Any]) -> QuerySet[Any]:
    """Runs or alerts, less those of the tasks that a project's `get_queryset` hides."""
    if not tasks.query.where:
        return rows
    return rows.exclude(task_key__in=all_tasks().exclude(pk__in=tasks.values("pk")).values("key"))

"""Tickwheel's pages in Django's admin."""

from typing import Any

from django.contrib import admin

from django_tickwheel.admin.audit import AuditEntryAdmin
from django_tickwheel.admin.calendars import CalendarAdmin
from django_tickwheel.admin.forms.task_form import TaskForm
from django_tickwheel.admin.nodes import NodeAdmin
from django_tickwheel.admin.overview.overview_admin import OverviewAdmin
from django_tickwheel.admin.runs.run_admin import TaskRunAdmin
from django_tickwheel.admin.tasks.task_admin import PeriodicTaskAdmin
from django_tickwheel.models import AuditEntry, Calendar, Cluster, Node, PeriodicTask, TaskRun

__all__ = [
    "AuditEntryAdmin",
    "CalendarAdmin",
    "NodeAdmin",
    "OverviewAdmin",
    "PeriodicTaskAdmin",
    "TaskForm",
    "TaskRunAdmin",
    "register_on",
]

_ADMINS: dict[Any, type] = {
    Cluster: OverviewAdmin,
    PeriodicTask: PeriodicTaskAdmin,
    TaskRun: TaskRunAdmin,
    Calendar: CalendarAdmin,
    Node: NodeAdmin,
    AuditEntry: AuditEntryAdmin,
}


def register_on(site: admin.AdminSite, *mixins: type) -> None:
    """Put every Tickwheel page on `site`, replacing any that it has. `mixins` become further base classes."""
    for model, admin_class in _ADMINS.items():
        if site.is_registered(model):
            site.unregister(model)
        site.register(
            model, type(admin_class.__name__, (admin_class, *mixins), {}) if mixins else admin_class
        )


register_on(admin.site)

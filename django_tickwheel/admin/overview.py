"""What ran, what will run and what is wrong, on one page."""

from datetime import datetime, timedelta
from typing import Any

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, reverse
from django.utils.translation import gettext as _

from django_tickwheel.admin import charts
from django_tickwheel.admin.base import require
from django_tickwheel.admin.limits import LimitControls
from django_tickwheel.admin.nodes import ORDER
from django_tickwheel.admin.queries import all_runs, all_tasks, brief, first_and_count, latest_on_timeline
from django_tickwheel.admin.queues import has_several_queues
from django_tickwheel.admin.task_list import ATTENTION, schedule_in_words
from django_tickwheel.api import scheduler
from django_tickwheel.engine.holds import ALL_QUEUES, in_force
from django_tickwheel.engine.run import DEFERRED, FAILURES, RUNNING, SUCCEEDED
from django_tickwheel.instants import to_timedelta
from django_tickwheel.models import Node
from django_tickwheel.snapshots import MOST_COUNTED
from django_tickwheel.storage.database.connections import write_alias

_ROWS = 6
_NODES = 50
_LATENESS_SAMPLE = 300


class OverviewAdmin(LimitControls):
    """Registered for `Cluster`, whose one row holds the live limits. It follows the tasks' permissions."""

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return request.user.has_perm("tickwheel.view_periodictask") or self.has_limit_permission(request)

    def get_urls(self) -> list[URLPattern]:
        """The row has no page of its own."""
        shown = {"tickwheel_cluster_changelist", *(url.name for url in self.own_urls())}
        return [url for url in super().get_urls() if url.name in shown]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        require(self.has_view_permission(request))
        can = self.abilities(request)
        period = request.GET["period"] if request.GET.get("period") in charts.PERIODS else "day"
        runs_url = ""
        if can["runs"]:
            runs_url = reverse("admin:tickwheel_taskrun_changelist", current_app=self.admin_site.name)
        chart = charts.runs_over_time(charts.PERIODS[period], runs_url)
        nodes = Node.objects.using(write_alias()).defer("functions", "triggers", "declarations")
        next_up = all_tasks().filter(due_at__isnull=False).order_by("due_at")[:_ROWS]
        declared = scheduler.storage.config.queues
        cluster = scheduler.storage.nodes.read_limit()
        holds = in_force(cluster.holds)
        return self.page(
            request,
            "overview.html",
            _("Overview"),
            top_level=True,
            stats=scheduler.stats(),
            period=period,
            periods=charts.PERIODS,
            chart=chart,
            runs_url=runs_url,
            lateness=_lateness(chart["since"]),
            attention=_needing_attention(),
            overdue_after=to_timedelta(scheduler.storage.config.overdue_after),
            running=brief(all_runs()).filter(status=RUNNING).order_by("started_at")[:_ROWS],
            next_up=[(task, schedule_in_words(task)) for task in next_up],
            nodes=nodes.filter(stopped_at=None).order_by(*ORDER)[:_NODES],
            queues=[(each, declared.get(name), holds.get(name)) for name, each in scheduler.queues().items()],
            overall_hold=holds.get(ALL_QUEUES),
            # A queue that is no longer declared may still have a hold.
            leftover_holds={name: hold for name, hold in holds.items() if name and name not in declared},
            environment=scheduler.storage.config.environment or cluster.environment,
            most_counted=MOST_COUNTED,
            several_queues=has_several_queues(),
            can_set_limit=self.has_limit_permission(request),
            **(extra_context or {}),
        )


def _needing_attention() -> dict[str, tuple[list[Any], int]]:
    order = {
        "failing": ("-critical", "-consecutive_failures", "key"),
        "overdue": ("due_at",),
        "stuck": ("key",),
    }
    return {
        name: first_and_count(narrow(all_tasks()).order_by(*order[name]), _ROWS)
        for name, (_label, narrow) in ATTENTION.items()
    }


def _lateness(since: datetime) -> dict[str, Any]:
    statuses = [Q(status=status) for status in sorted({SUCCEEDED, DEFERRED, *FAILURES})]
    ids = latest_on_timeline(all_runs().filter(scheduled_for__gte=since), statuses, _LATENESS_SAMPLE)
    runs = all_runs().filter(pk__in=ids).only("scheduled_for", "ready_at", "started_at")
    delays: list[timedelta] = sorted(delay for run in runs if (delay := run.lateness) is not None)
    if not delays:
        return {"count": 0, "median": None}
    count = len(delays)
    return {
        "count": count,
        "median": delays[count // 2],
        "p95": delays[count * 95 // 100],
        "worst": delays[-1],
    }

"""The front page: a small report, straight from the ORM."""

from datetime import timedelta

from django.db.models import Avg, Count, F, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils import timezone

from django_tickwheel.models import Node, PeriodicTask, TaskRun

FAILURES = [TaskRun.Status.FAILED, TaskRun.Status.TIMED_OUT, TaskRun.Status.LOST]


def front_page(request: HttpRequest) -> HttpResponse:
    ended = TaskRun.objects.filter(
        status__in=[TaskRun.Status.SUCCEEDED, *FAILURES],
        scheduled_for__gte=timezone.now() - timedelta(days=1),
    )
    per_task = ended.values("task_key").annotate(
        runs=Count("*"),
        succeeded=Count("pk", filter=Q(status=TaskRun.Status.SUCCEEDED)),
        duration=Avg(F("finished_at") - F("started_at")),
    )
    context = {
        "nodes": Node.objects.live().count(),
        "per_task": per_task.order_by("-runs", "task_key")[:20],
        "next_up": PeriodicTask.objects.filter(next_run_at__isnull=False).order_by("next_run_at")[:5],
        "failures": ended.filter(status__in=FAILURES).order_by("-scheduled_for")[:5],
    }
    return render(request, "front_page.html", context)

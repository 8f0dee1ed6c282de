"""The front page: a small report, straight from the ORM."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from django_tickwheel.models import Node, PeriodicTask, TaskRun


def front_page(request: HttpRequest) -> HttpResponse:
    per_task = TaskRun.objects.since("24h").per_task()
    context = {
        "nodes": Node.objects.live().count(),
        "per_task": [(key, summary) for key, summary in per_task.items() if summary.timed][:20],
        "next_up": PeriodicTask.objects.filter(next_run_at__isnull=False).order_by("next_run_at")[:5],
        "failures": TaskRun.objects.failures(since="24h")[:5],
    }
    return render(request, "front_page.html", context)

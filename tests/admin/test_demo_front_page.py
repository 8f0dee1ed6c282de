from datetime import timedelta
from pathlib import Path

from django.utils import timezone

from demo_project import views
from django_tickwheel.models import TaskRun
from tests.admin.browsing import text_of


def test_the_front_page_reports_the_last_day(db, rf, settings):
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [Path(views.__file__).parents[1] / "templates"]}]
    for status, hours_ago, seconds in [("succeeded", 1, 1), ("failed", 2, 2), ("failed", 25, 9)]:
        at = timezone.now() - timedelta(hours=hours_ago)
        times = {"scheduled_for": at, "started_at": at, "finished_at": at + timedelta(seconds=seconds)}
        TaskRun.objects.create(task_key="mail", status=status, **times)

    page = text_of(views.front_page(rf.get("/")))
    assert "mail 2 50% 1.50 s" in page
    assert page.count("mail Failed") == 1
    assert "No scheduler is running" in page

"""Jobs, deferred runs and waiting runs, in the run list and on a run's page."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_tickwheel.models import TaskRun
from tests.admin.browsing import ROOT, text_of
from tests.shop.tasks import follow_script, send_report, work

pytestmark = pytest.mark.usefixtures("queues")


def page_of(staff, run_id):
    return staff.read(f"taskrun/{run_id}/change/")


def test_a_jobs_page_shows_its_call_and_leads_through_its_attempts(rig, staff):
    job = rig.scheduler.enqueue(follow_script, ["later1s", "<b>done"], {"seconds": 0}, queue="payments")
    TaskRun.objects.update(meta={"tenant": "acme"})
    rig.start_node()
    rig.advance("2s")
    first, second = (staff.get(f"taskrun/{run.pk}/change/") for run in TaskRun.objects.order_by("pk"))
    for words in (
        f"Job #{job.id}: tests.shop.tasks.follow_script Deferred",
        'Arguments "later1s", "<b>done", seconds=0',
        *('Checkpoint "later1s"', "Queue payments Priority 5", "Options Retries 2", '"tenant": "acme"'),
        "Next: attempt 2 Succeeded",
    ):
        assert words in text_of(first)
    assert "removed" not in text_of(first)
    assert "Run again" not in text_of(first)
    assert "Run again" in text_of(second)
    assert f'href="{second.request["PATH_INFO"]}"' in first.text
    assert f'href="{first.request["PATH_INFO"]}"' in second.text
    assert "Queued 1 run." in text_of(
        staff.act("run_selected_again", TaskRun.objects.values_list("pk", flat=True), "taskrun")
    )
    assert "Succeeded 1 Deferred 1" in staff.read("cluster/")


def test_of_many_attempts_the_first_and_the_nearest_are_listed(rig, staff):
    rig.scheduler.enqueue(follow_script, ["later1s"] * 25)
    rig.start_node()
    rig.advance("24s")
    page = staff.get(f"taskrun/{TaskRun.objects.get(attempt=14).pk}/change/")
    assert [run.attempt for run in page.context["attempts"]] == [1, *range(4, 25)]


def test_a_job_is_cancelled_and_run_again_by_those_who_may(rig, staff_with):
    job = rig.scheduler.enqueue(send_report, [7], queue="mail")
    watcher, operator = staff_with("view_taskrun"), staff_with("view_taskrun", "operate_periodictask")
    for action, button in (("cancel", "Cancel run"), ("again", "Run again")):
        assert button not in page_of(watcher, job.id)
        assert watcher.post(f"taskrun/{job.id}/{action}/").status_code == 403
        assert button in page_of(operator, job.id)
        assert operator.post(f"taskrun/{job.id}/{action}/").status_code == 302
    assert list(TaskRun.objects.order_by("pk").values_list("status", "args", "queue")) == [
        ("cancelled", [7], "mail"),
        ("queued", [7], "mail"),
    ]


def test_a_waiting_run_says_why(rig, staff):
    def last_of(count, **options):
        return rig.scheduler.enqueue_many([{"function": work, "kwargs": {"seconds": 60}, **options}] * count)[
            -1
        ].id

    full, slow, later = last_of(3, queue="payments"), last_of(2, queue="mail"), last_of(1, delay="2h")
    assert "No live node serves the queue 'payments'." in page_of(staff, full)
    assert "It is due in 2 h." in page_of(staff, later)
    rig.scheduler.add("job", work, kwargs={"seconds": 60}, interval="1h")
    _, behind = rig.scheduler.run_now("job"), rig.scheduler.run_now("job")
    rig.start_node()
    rig.advance("1s")
    assert "“payments” is full: 2 running, with a limit of 2." in page_of(staff, full)
    assert "at a rate of at most 1/1m." in page_of(staff, slow)
    assert "It waits for earlier runs of its task." in page_of(staff, behind.id)
    rig.scheduler.set_max_concurrency(4)
    assert "The global limit of 4 at once is reached." in page_of(staff, last_of(1))
    TaskRun.objects.filter(pk=slow).update(queue="old")
    assert "'old', is not declared" in page_of(staff, slow)
    assert "old Not declared 0 1" in staff.read("cluster/")


def test_runs_are_found_by_kind_queue_and_function(rig, staff):
    rig.scheduler.add("report", work, interval="1h", queue="mail")
    ready, blocked = (rig.scheduler.run_now("report").id for _ in range(2))
    mail, other = rig.scheduler.enqueue(send_report, [1], queue="mail").id, rig.scheduler.enqueue(work).id
    for query, ids in [
        ({"kind": "jobs"}, [other, mail]),
        ({"kind": "tasks"}, [blocked, ready]),
        ({"queue": "mail"}, [mail, blocked, ready]),
        ({"queue": "mail", "kind": "jobs", "status": "queued"}, [mail]),
        ({"queue": "old"}, []),
        ({"q": " SEND_rep "}, [mail]),
        ({"q": "report"}, [blocked, ready]),
        ({"q": "report", "kind": "jobs"}, [mail]),
    ]:
        assert [run.pk for run in staff.get("taskrun/", **query).context["cl"].result_list] == ids, query


def test_lists_read_no_large_column_and_no_more_queries_for_more_jobs(rig, staff):
    def queries_with(count):
        rig.scheduler.enqueue_many(
            [{"function": work, "kwargs": {"seconds": 60}, "queue": "payments"}] * count
        )
        rig.advance("1s")
        with CaptureQueriesContext(connection) as queries:
            for path in ("cluster/", "taskrun/", "taskrun/?kind=jobs&queue=payments", "periodictask/"):
                assert staff.client.get(ROOT + path).status_code == 200
        return [query["sql"] for query in queries]

    rig.start_node()
    few, many = queries_with(3), queries_with(120)
    assert len(many) == len(few)
    for column in ("args", "kwargs", "options", "meta", "checkpoint", "result", "output"):
        assert connection.ops.quote_name(column) not in " ".join(many)

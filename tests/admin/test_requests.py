"""Forms that are sent twice or after the session has expired, and the requests that refresh a page."""

import pytest
from django.test import Client

from django_tickwheel.models import AuditEntry, PeriodicTask, Submission, TaskRun
from tests.admin.browsing import ROOT, Inputs, errors_of, text_of
from tests.shop.tasks import work

REFRESH = {"X-Tickwheel-Refresh": "1"}
SPAN = {"start": "2027-02-20T09:00", "end": "2027-02-22T09:00"}


@pytest.fixture
def task(rig):
    return rig.scheduler.add("job", work, cron="0 9 * * *", timezone="UTC").id


def runs():
    return TaskRun.objects.using("default")


def test_each_button_acts_once_for_each_page_that_showed_it(rig, staff, task):
    run = rig.scheduler.cancel(rig.scheduler.run_now("job").id).id
    for path, data in [
        (f"periodictask/{task}/run/", {}),
        (f"taskrun/{run}/again/", {}),
        ("periodictask/", {"action": "run_selected", "_selected_action": task}),
        ("taskrun/", {"action": "run_selected_again", "_selected_action": run}),
    ]:
        page, before = staff.get("periodictask/"), runs().count()
        first, second = (staff.press(page, path, **data) for _ in range(2))
        assert runs().count() == before + 1
        assert second.redirect_chain == first.redirect_chain
        assert "done only once" in text_of(second)
        staff.press(second, path, **data)
        assert runs().count() == before + 2


def test_a_save_that_is_sent_again_neither_fails_nor_undoes_anything(rig, staff):
    page = staff.get("calendar/add/")
    assert [errors_of(staff.submit(page, name="freeze", dates="12-24")) for _ in range(2)] == [{}, {}]
    assert AuditEntry.objects.using("default").count() == 1


def test_what_was_refused_may_be_sent_again(rig, staff, task):
    page = staff.get("calendar/add/")
    assert all(errors_of(staff.submit(page, name="freeze", dates="soon")) for _ in range(2))
    rig.scheduler.remove("job")
    assert "Perhaps it was deleted" in text_of(staff.press(page, f"periodictask/{task}/run/"))
    assert not Submission.objects.using("default").exists()


def test_a_backfill_queues_only_what_its_page_counted(rig, staff, task):
    page = staff.get(f"periodictask/{task}/backfill/", **SPAN)
    recounted = staff.client.get(staff.submit(page, end="2027-02-24T09:00").url)
    assert "Nothing was queued" in text_of(recounted)
    assert "5 instants to run" in text_of(recounted)
    assert "3 instants to run" in text_of(staff.client.get(staff.submit(page, count="").url))
    assert not runs().exists()
    staff.submit(recounted)
    staff.submit(recounted)
    assert runs().count() == 5


def test_instants_that_pass_after_the_count_are_not_queued(rig, staff, task):
    rig.scheduler.pause("job")
    page = staff.get(f"periodictask/{task}/backfill/", start="2027-02-28", end="2027-04-01")
    rig.advance("2d")
    staff.submit(page)
    assert sorted(run.scheduled_for.day for run in runs()) == [1, 28]


@pytest.mark.parametrize(
    ("path", "data", "lands_on"),
    [
        ("periodictask/{task}/run/", {"next": f"{ROOT}periodictask/?q=j"}, "periodictask/?q=j"),
        ("periodictask/{task}/pause/", {"next": "//example.invalid/"}, "periodictask/{task}/"),
        ("periodictask/?q=j", {"action": "run_selected", "_selected_action": "1"}, "periodictask/?q=j"),
        ("periodictask/{task}/change/", {"name": "Other"}, "periodictask/{task}/change/"),
        ("cluster/limit/", {"max_concurrency": "1"}, "cluster/"),
    ],
)
def test_after_logging_in_again_the_page_says_that_nothing_was_done(task, admin_user, path, data, lands_on):
    client = Client(enforce_csrf_checks=True)  # It has lost its CSRF cookie too.
    login = client.post(ROOT + path.format(task=task), data, follow=True)
    typed = Inputs(login.text).values | {"username": "admin", "password": "password"}
    page = client.post("/admin/login/", typed, follow=True)
    assert page.redirect_chain[-1][0] == ROOT + lands_on.format(task=task)
    assert text_of(page).count("Nothing was done") == 1
    assert AuditEntry.objects.using("default").count() == 1


def test_a_buttons_address_leads_back_to_its_page(staff, task):
    page = staff.client.get(f"{ROOT}periodictask/{task}/run/", follow=True)
    assert page.redirect_chain == [(f"{ROOT}periodictask/{task}/", 302)]
    assert "Nothing was done" in text_of(page)


def test_a_refresh_neither_takes_nor_leaves_messages(staff, task):
    staff.post(f"periodictask/{task}/pause/")
    assert staff.client.get(f"{ROOT}periodictask/{task}/", headers=REFRESH).status_code == 200
    PeriodicTask.objects.all().delete()
    assert staff.client.get(f"{ROOT}periodictask/{task}/", headers=REFRESH).status_code == 404
    assert list(map(str, staff.get("periodictask/").context["messages"])) == ["“job” is paused."]

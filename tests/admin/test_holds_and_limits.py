"""The overview's controls over all nodes."""

import re

import pytest

from django_tickwheel import acting_as
from django_tickwheel.models import AuditEntry, Cluster
from tests.admin.browsing import Inputs, text_of
from tests.admin.test_pages import every_page
from tests.shop.tasks import work


def form(staff, action, queue=None):
    """Returns a function that sends one form of the overview, as the page shows it now."""
    found = re.findall(
        rf'<form[^>]*action="([^"]*/cluster/{action}/)"(.*?)</form>', staff.get("cluster/").text, re.S
    )
    forms = [(url, Inputs(html).values) for url, html in found]
    [(url, shown)] = [each for each in forms if each[1].get("queue", [None]) == [queue]]
    return lambda **typed: text_of(staff.client.post(url, shown | typed, follow=True))


def test_a_hold_stops_work_and_shows_on_every_page_until_it_is_released(rig, staff):
    rig.scheduler.set_calendar("freeze", dates="12-24")
    rig.scheduler.add("job", work, interval="1h")
    rig.start_node()
    assert "Nothing new starts until" in form(staff, "hold")(note="<b>Upgrading</b>")
    rig.scheduler.run_now("job")
    rig.advance("5s")
    assert not rig.runs(status="succeeded")
    for path in ["", *every_page()]:
        assert re.search("Everything is on hold.* Held by admin at .* <b>Upgrading</b>", staff.read(path)), (
            path
        )

    assert "Everything is on hold" not in form(staff, "release")()
    rig.advance("5s")
    assert len(rig.runs(status="succeeded")) == 1
    assert list(AuditEntry.objects.filter(actor="admin").values_list("action")) == [("held",), ("released",)]


def test_one_queue_is_held_and_released_by_operators_only(rig, queues, staff_with):
    operator = staff_with("view_periodictask", "operate_periodictask")
    editor = staff_with("change_periodictask")
    page = form(operator, "hold", "mail")()
    assert "The queue “mail” is on hold" in page
    assert page.count("On hold") == 1
    assert not re.search("/hold/|/release/", editor.get("cluster/").text)
    assert editor.post("cluster/hold/").status_code == 403
    assert editor.post("cluster/release/", queue="mail").status_code == 403
    operator.post("cluster/hold/", queue="")
    assert [hold.queue for hold in rig.scheduler.holds()] == ["mail"]
    form(operator, "release", "mail")()
    assert rig.scheduler.holds() == []


def test_a_hold_on_a_queue_that_is_gone_can_be_released(rig, staff):
    Cluster.objects.update_or_create(pk=1, defaults={"holds": {"old": [rig.clock.now(), "", "", None]}})
    assert "“old” is released" in form(staff, "release", "old")()
    assert rig.scheduler.holds() == []


def test_a_page_left_open_does_not_release_someone_elses_newer_hold(rig, staff):
    rig.scheduler.hold("First")
    release = form(staff, "release")
    rig.scheduler.release()
    rig.advance("1m")
    with acting_as("deploy"):
        rig.scheduler.hold("Second")
    assert "Nothing was released" in release()
    assert [hold.note for hold in rig.scheduler.holds()] == ["Second"]


def test_a_page_left_open_undoes_no_limit(rig, queues, staff):
    def limit():
        return rig.scheduler.stats().max_concurrency, rig.scheduler.stats().concurrency_policy

    send, send_queue = form(staff, "limit"), form(staff, "queue-limit", "payments")
    rig.scheduler.set_max_concurrency(7)
    send(policy="skip")
    assert limit() == (7, "skip")
    assert "someone else has just changed" in send(max_concurrency="3")
    assert limit() == (7, "skip")
    form(staff, "limit")(max_concurrency=" None ")
    assert limit() == (None, "skip")
    send(max_concurrency="4")
    assert limit() == (4, "skip")

    rig.scheduler.set_queue_limit("payments", 9)
    assert "at most 9" in send_queue()
    assert "someone else has just changed" in send_queue(limit="5")
    assert rig.scheduler.queues()["payments"].limit == 9


@pytest.mark.parametrize("typed", ["0", " -1 "])
def test_a_limit_of_nothing_is_refused(rig, queues, staff, typed):
    rig.scheduler.set_max_concurrency(7)
    refusal = "Give at least 1, or leave the field empty for no limit. To start nothing, press Hold."
    assert refusal in form(staff, "limit")(max_concurrency=typed)
    assert refusal in form(staff, "queue-limit", "payments")(limit=typed)
    assert (rig.scheduler.stats().max_concurrency, rig.scheduler.queues()["payments"].limit) == (7, 2)


def test_the_overview_names_the_environment(rig, staff, settings):
    assert "Environment" not in staff.read("cluster/")
    settings.TICKWHEEL = {**getattr(settings, "TICKWHEEL", {}), "ENVIRONMENT": "staging"}
    assert "Environment: staging" in staff.read("cluster/")

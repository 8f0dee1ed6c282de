import pytest
from django.contrib import admin
from django.test import Client

from django_tickwheel.models import AuditEntry, Calendar, PeriodicTask, TaskRun
from tests.admin.browsing import ROOT, Staff, stored, text_of
from tests.shop.tasks import work

VIEW, ADD, CHANGE, DELETE, OPERATE = (
    f"{verb}_periodictask" for verb in ("view", "add", "change", "delete", "operate")
)
EVERY = {VIEW, ADD, CHANGE, DELETE, OPERATE, "view_taskrun", "view_node", "view_auditentry", "view_calendar"}
# Each request, with the permissions of which any one allows it.
REQUESTS = [
    ("get", "cluster/", {VIEW, CHANGE}),
    ("post", "cluster/limit/", {CHANGE}),
    ("get", "periodictask/", {VIEW, CHANGE}),
    ("get", "periodictask/{task}/", {VIEW, CHANGE}),
    ("get", "periodictask/{task}/change/", {VIEW, CHANGE}),
    ("post", "periodictask/{task}/change/", {CHANGE}),
    ("post", "periodictask/{task}/draft/", {CHANGE}),
    ("post", "periodictask/add/", {ADD}),
    ("post", "periodictask/draft/", {ADD}),
    ("get", "periodictask/{task}/delete/", {DELETE}),
    *(
        ("post", f"periodictask/{{task}}/{view}/", {OPERATE})
        for view in ("pause", "resume", "run", "backfill", "cancel-backfill")
    ),
    ("get", "periodictask/{task}/backfill/", {OPERATE}),
    ("get", "taskrun/", {"view_taskrun"}),
    ("get", "taskrun/{run}/change/", {"view_taskrun"}),
    ("post", "taskrun/{run}/cancel/", {OPERATE}),
    ("post", "taskrun/{run}/again/", {OPERATE}),
    ("get", "node/", {"view_node"}),
    ("get", "auditentry/", {"view_auditentry"}),
    ("get", "calendar/", {"view_calendar"}),
]


@pytest.fixture
def ids(rig):
    return {"task": rig.scheduler.add("job", work, interval="1h").id, "run": rig.scheduler.run_now("job").id}


def test_each_view_needs_its_own_permission(ids, staff_with):
    users = {}

    def status(permissions, method, path):
        key = frozenset(permissions)
        users[key] = users.get(key) or staff_with(*key)
        return getattr(users[key], method)(path.format(**ids)).status_code

    for method, path, needed in REQUESTS:
        assert status(EVERY - needed, method, path) == 403, path
        for permission in needed:
            assert status({permission}, method, path) in (200, 302), path


def test_visitors_are_sent_to_log_in(ids):
    for method, path, _needed in REQUESTS:
        assert "/admin/login/" in getattr(Staff(Client()), method)(path.format(**ids)).url


def test_changes_need_post_and_a_csrf_token(ids, staff, admin_user):
    strict = Staff(Client(enforce_csrf_checks=True))
    strict.client.force_login(admin_user)
    entries = AuditEntry.objects.count()
    for method, path, _needed in REQUESTS:
        if method == "post":
            assert strict.post(path.format(**ids)).status_code == 403, path
            assert staff.get(path.format(**ids)).status_code in (200, 302), path
    assert AuditEntry.objects.count() == entries


def test_editors_are_not_offered_and_cannot_use_the_operators_actions(ids, staff_with):
    editor = staff_with(VIEW, CHANGE, "view_taskrun")
    for path in ("periodictask/", f"periodictask/{ids['task']}/", f"taskrun/{ids['run']}/change/"):
        page = editor.get(path).text
        assert "<button" not in page.partition('id="content"')[2].replace('<button type="button"', "")
    for action in ("pause_selected", "run_selected", "delete_selected"):
        editor.act(action, [ids["task"]], post="yes")
    editor.act("cancel_selected", [ids["run"]], "taskrun")
    assert (stored().state, stored().runs.using("default").unfinished().count()) == ("active", 1)


def test_runs_nodes_and_the_audit_trail_are_shown_only_with_their_permissions(ids, staff_with, staff):
    viewer = staff_with(VIEW)
    for path in ("cluster/", f"periodictask/{ids['task']}/"):
        assert f"{ROOT}taskrun/" not in viewer.get(path).text
    for path, heading in [
        ("cluster/", "No node is running"),
        (f"periodictask/{ids['task']}/", "Audit trail"),
    ]:
        assert heading in staff.read(path)
        assert heading not in viewer.read(path)


def test_records_cannot_be_changed_even_by_a_superuser(ids, staff):
    entry = AuditEntry.objects.first().pk
    for path in (f"taskrun/{ids['run']}/", f"auditentry/{entry}/"):
        assert staff.post(f"{path}change/").status_code == staff.post(f"{path}delete/").status_code == 403


@pytest.mark.parametrize("hidden", [False, True])
def test_a_rule_for_each_task_holds_in_bulk_and_through_its_runs(rig, staff, monkeypatch, hidden):
    tasks = [rig.scheduler.add(key, work, interval="1h").id for key in ("mine", "theirs")]
    ended = [rig.scheduler.cancel(rig.scheduler.run_now(key).id).id for key in ("mine", "theirs")]
    queued = rig.scheduler.run_now("theirs").id
    task_admin = admin.site.get_model_admin(PeriodicTask)
    if hidden:
        mine = PeriodicTask.objects.using("default").filter(key="mine")
        monkeypatch.setattr(task_admin, "get_queryset", lambda request: mine.all())
    else:
        for name in ("has_operate_permission", "has_delete_permission"):
            monkeypatch.setattr(task_admin, name, lambda request, obj=None: not obj or obj.key == "mine")
        assert "Nothing can be deleted" in text_of(staff.act("delete_selected", tasks, post="yes"))
    assert "Run now: theirs" not in staff.get("periodictask/").text
    assert "Run again" not in staff.read(f"taskrun/{ended[1]}/change/")
    assert staff.post(f"taskrun/{ended[1]}/again/").status_code == 403
    assert staff.post(f"taskrun/{queued}/cancel/").status_code == 403
    assert "1 run was left out" in text_of(staff.act("run_selected_again", ended, "taskrun"))
    staff.act("cancel_selected", [queued], "taskrun")
    staff.act("run_selected", tasks)
    staff.act("pause_selected", tasks)
    assert (stored("mine").state, stored("theirs").state) == ("paused", "active")
    waiting = TaskRun.objects.using("default").filter(status="queued")
    assert sorted(waiting.values_list("task_key", flat=True)) == ["mine", "mine", "theirs"]


def test_who_did_what_needs_the_audit_permission(ids, staff_with):
    path = f"periodictask/{ids['task']}/history/"
    assert staff_with(VIEW).get(path).status_code == 403
    assert staff_with(VIEW, "view_auditentry").get(path).status_code == 200
    assert "Started by" not in staff_with("view_taskrun").read(f"taskrun/{ids['run']}/change/")


def test_calendar_permissions_show_no_task_key(rig, staff, staff_with):
    rig.scheduler.set_calendar("freeze", dates="12-24")
    rig.scheduler.add("secret-key", work, interval="1h", exclude=["freeze"])
    pk = Calendar.objects.using("default").get().pk
    keeper = staff_with("view_calendar", "change_calendar", "delete_calendar")
    for user in (staff, keeper):
        pages = [
            user.post(f"calendar/{pk}/delete/", post="yes"),
            user.act("delete_selected", [pk], "calendar", post="yes"),
            user.submit(user.get(f"calendar/{pk}/change/"), name="thaw"),
        ]
        assert [(page.status_code, "secret-key" in page.text) for page in pages] == [(200, user is staff)] * 3
    assert Calendar.objects.using("default").get().name == "freeze"

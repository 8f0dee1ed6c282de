"""A secret argument, followed to every place where people look."""

import logging
import sys
from io import StringIO

import pytest
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from pydantic import SecretStr

from django_tickwheel import GiveUp, register
from django_tickwheel.functions.secrets import MASK
from django_tickwheel.models import AuditEntry, PeriodicTask, TaskRun

TOKEN, WORD = "tok-4f9a8b7c", "w0rd-d3adbeef"


@register
def sync_crm(account: str, api_token: str, login: SecretStr, fail: bool = True):
    sys.stdout.write(api_token[:5])
    print(api_token[5:], login.get_secret_value(), end="")
    if fail:
        raise GiveUp(f"{account} refused {api_token!r}")
    return api_token


@register
def count_orders(team: int, limit: int | None = None):
    return "seven orders"


@register
def fetch_feed(url: str):
    return url


def cli(*args):
    call_command("tickwheel", *map(str, args), stdout=(out := StringIO()))
    return out.getvalue()


def assert_masked(text):
    assert MASK in text and TOKEN not in text and WORD not in text


def test_edits_are_audited_with_no_secret(db_rig, events, caplog):
    caplog.set_level(logging.INFO, "django_tickwheel.audit")
    db_rig.scheduler.add("crm", sync_crm, args=["acme", TOKEN], kwargs={"login": WORD}, interval="1h")
    task = PeriodicTask.objects.get()
    task.args = ["acme", TOKEN + "2"]
    task.save()
    db_rig.scheduler.remove("crm")
    entries = list(AuditEntry.objects.order_by("pk").values_list("action", "changes"))
    assert [action for action, _ in entries] == ["added", "changed", "removed"]
    assert entries[1][1] == {"args": [["acme", MASK], ["acme", MASK]]}
    assert_masked(str([entries, events, [vars(record) for record in caplog.records]]))


def test_a_failure_is_recorded_and_announced_with_no_secret(rig, events, caplog):
    rig.start_node()
    rig.scheduler.enqueue(sync_crm, ["acme", TOKEN, SecretStr(WORD)], critical=True)
    rig.advance("1s")
    (run,) = rig.runs()
    assert (run.outcome.output, run.reason) == (f"{MASK} {MASK}", f"acme refused '{MASK}'")
    assert_masked(run.error)
    assert_masked(str(events))
    assert_masked(caplog.text)
    assert not any(record.exc_info for record in caplog.records)


def test_pages_and_commands_show_no_secret(db_rig, admin_client):
    args = ["acme", TOKEN, WORD, False]
    task = db_rig.scheduler.add("crm", sync_crm, args=args, interval="1h")
    db_rig.start_node()
    db_rig.scheduler.enqueue(sync_crm, args)
    db_rig.advance("1h")
    assert [run.result for run in TaskRun.objects.all()] == [TOKEN] * 2
    runs = TaskRun.objects.values_list("pk", flat=True)
    for command in (["crm"], *(["--run", run] for run in runs)):
        assert_masked(cli("show", *command))
        assert_masked(cli("show", *command, "--json"))
    pages = [f"periodictask/{task.id}/", *(f"taskrun/{run}/change/" for run in runs)]
    for page in pages:
        assert_masked(admin_client.get(f"/admin/tickwheel/{page}").text)


@pytest.mark.parametrize("removed", [False, True])
def test_old_entries_are_masked_when_shown(db_rig, admin_client, removed):
    db_rig.scheduler.add("crm", sync_crm, args=["acme", "a", "b"], interval="1h")
    changes = {"args": [["acme", TOKEN], []], "kwargs": [{}, {"login": WORD}]}
    old = AuditEntry.objects.create(created_at=db_rig.now, task_key="crm", action="changed", changes=changes)
    if removed:
        db_rig.scheduler.remove("crm")
    assert old.shown_changes == {"args": [["acme", MASK], []], "kwargs": [{}, {"login": MASK}]}
    for page in ("", f"{old.pk}/change/"):
        assert_masked(admin_client.get(f"/admin/tickwheel/auditentry/{page}").text)


def views_of(run, client):
    page = client.get(f"/admin/tickwheel/taskrun/{run.pk}/change/").text
    return [page, cli("show", "--run", run.pk), cli("show", "--run", run.pk, "--json")]


@pytest.mark.parametrize("fate", ["removed", "given another function"])
@pytest.mark.parametrize(
    ("function", "args"),
    [(sync_crm, ["acme", TOKEN, WORD, False]), (fetch_feed, [f"https://app:{TOKEN}@example.com/"])],
)
def test_a_result_stays_masked_when_its_arguments_are_gone(db_rig, admin_client, function, args, fate):
    db_rig.scheduler.add("crm", function, args=args, interval="1h")
    db_rig.start_node()
    db_rig.advance("1h")
    TaskRun.objects.update(checkpoint={"password": TOKEN}, output="")
    if fate == "given another function":
        task = PeriodicTask.objects.get()
        task.function, task.args = f"{__name__}.count_orders", [1]
        task.save()
    else:
        db_rig.scheduler.remove("crm")
    run = TaskRun.objects.get()
    assert TOKEN in run.result
    for text in views_of(run, admin_client):
        assert_masked(text)


@pytest.mark.parametrize("function", [f"{__name__}.count_orders", "", "shop.gone"])
def test_a_removed_tasks_result_is_shown_if_no_secret_is_known_of(db_rig, admin_client, function):
    db_rig.scheduler.add("orders", count_orders, args=[1], interval="1h")
    db_rig.start_node()
    db_rig.advance("1h")
    db_rig.scheduler.remove("orders")
    TaskRun.objects.update(function=function)
    for text in views_of(TaskRun.objects.get(), admin_client):
        assert "seven orders" in text


@pytest.mark.parametrize(
    "stored",
    [
        {"reason": f"Refused {TOKEN}"},
        {"reason": "", "error": f"ValueError: {TOKEN}"},
        {"reason": "", "error": f"{TOKEN} {'x' * 275} {TOKEN}"},
        {"reason": "", "error": f"{TOKEN} {'x' * 978} {TOKEN}"},
    ],
    ids=["reason", "error", "cut at the end", "cut at the start"],
)
def test_lists_mask_a_failure_that_was_stored_whole(db_rig, admin_client, stored):
    task = db_rig.scheduler.add("crm", sync_crm, args=["acme", TOKEN, WORD], interval="1h")
    db_rig.start_node()
    db_rig.advance("1h")
    TaskRun.objects.update(**stored)
    pages = ["taskrun/", f"periodictask/{task.id}/", "cluster/"]
    texts = [admin_client.get(f"/admin/tickwheel/{page}").text for page in pages]
    texts += [cli("runs"), cli("runs", "--json"), cli("show", "crm", "--json"), cli("list", "--json")]
    texts += views_of(TaskRun.objects.get(), admin_client)
    for text in texts:
        assert TOKEN[:8] not in text and TOKEN[-8:] not in text
    assert MASK in texts[0] and MASK in texts[4]


def test_lists_read_the_secrets_of_all_their_tasks_at_once(db_rig, admin_client):
    def queries_after_adding(keys):
        for key in keys:
            db_rig.scheduler.add(key, sync_crm, args=["acme", TOKEN, WORD], interval="1h")
        db_rig.advance("1h")
        with CaptureQueriesContext(connection) as queries:
            admin_client.get("/admin/tickwheel/taskrun/")
            cli("runs")
        return len(queries)

    db_rig.start_node()
    assert queries_after_adding("a") == queries_after_adding("bcd")

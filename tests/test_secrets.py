"""A secret argument, followed to every place where people look."""

import logging
import sys
from io import StringIO

import pytest
from django.core.management import call_command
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

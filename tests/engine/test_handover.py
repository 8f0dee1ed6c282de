"""Who takes over a run that is on Celery when the node that sent it is gone."""

import pytest
from django.db.models import QuerySet

from django_tickwheel.functions import registry
from django_tickwheel.functions.discovery import add_listed
from django_tickwheel.models import TaskRun
from tests.support.rig import after

PATH = "celery:billing.charge"


@pytest.fixture
def sent_run(db_rig, monkeypatch):
    for name in ("_by_path", "_by_target"):
        monkeypatch.setattr(registry, name, dict(getattr(registry, name)))
    add_listed(PATH)

    def send(**kwargs):
        db_rig.scheduler.add("task", PATH, kwargs=kwargs, at=after("1d"))
        run = QuerySet(TaskRun).filter(pk=db_rig.scheduler.run_now("task").id)
        run.update(status="running", claimable_at=None, started_at=db_rig.now, remote_id="abc")
        return run

    return send


def test_a_node_without_the_function_leaves_it_to_one_that_has_it(db_rig, sent_run, monkeypatch):
    run = sent_run()
    able = db_rig.start_node()
    able.parts.remove("dispatcher")
    with monkeypatch.context() as patch:
        patch.setattr(registry, "_by_path", {})
        other = db_rig.start_node()
        db_rig.advance("2s")
        assert list(run.values_list("status", "node")) == [("running", "")]
        db_rig.stop(other)
    able.parts.append("dispatcher")
    db_rig.advance("2s")
    assert list(run.values_list("status", "node")) == [("running", able.name)]


def test_with_no_such_node_it_ends_as_sent(db_rig, sent_run, monkeypatch):
    sent_run()
    monkeypatch.setattr(registry, "_by_path", {})
    db_rig.start_node()
    db_rig.advance("2s")
    assert [run.status for run in db_rig.runs()] == ["sent"]


@pytest.mark.parametrize("padding", ["", "x" * 5000], ids=["small", "large"])
def test_its_secrets_are_still_masked(db_rig, sent_run, padding):
    sent_run(api_token="hunter2-hunter2", padding=padding)
    node = db_rig.start_node()
    db_rig.advance("2s")
    (call,) = node.engine.claims.calls()
    assert call.secrets().scrub("Bad token hunter2-hunter2") == "Bad token ********"

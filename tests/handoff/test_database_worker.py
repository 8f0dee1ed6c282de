import pytest

from tests.handoff.conftest import open_shop

pytestmark = pytest.mark.slow

TASKS = """
import datetime, django
if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task

@register
@task(takes_context=True)
def echo(context, day: datetime.date):
    return [day, context.task_result.task.queue_name, context.task_result.task.priority]

@register
@task
def fail():
    raise OSError("The bank is closed.")

@register
@task
def wait(name):
    return hold(name)
"""

SETTINGS = """
TASKS = {
    "default": {"BACKEND": "django_tasks_db.DatabaseBackend", "QUEUES": ["default", "reports", "nobody"]},
}
"""
ROWS = "__import__('django_tasks_db.models').models.DBTaskResult.objects.filter(id={remote_id!r})"


@pytest.fixture(scope="module")
def shop():
    with open_shop(TASKS, SETTINGS, apps=("django_tickwheel", "django_tasks_db", "shop")) as shop:
        options = ("--queue-name=default,reports", "--interval=0.05", "--no-startup-delay", "--no-reload")
        shop.site.start("manage.py", "db_worker", "--worker-id=w1", *options)
        yield shop


def test_routing_arrives_and_the_result_comes_back_with_the_workers_times(shop):
    shop.add("echo", "echo", args=["2027-05-01"], routing={"queue": "reports", "priority": 5})
    run = shop.outcome("echo")
    assert (run["status"], run["result"]) == ("succeeded", ["2027-05-01", "reports", 5])
    assert run["output"] == "Started on worker w1\n"
    times = shop.ask(ROWS.format(**run) + ".values_list('started_at', 'finished_at').get()")
    assert [run["started_at"], run["finished_at"]] == times


def test_a_failure_has_the_workers_traceback_and_is_retried(shop):
    shop.add("fail", "fail", retries=1, retry_delay=0)
    run = shop.wait("fail", lambda run: (run["attempt"], run["status"]) == (2, "failed"))
    assert 'raise OSError("The bank is closed.")' in run["error"]


def test_cancelling_withdraws_a_waiting_run_and_spares_a_begun_one(shop):
    shop.add("begun", "wait", args=["begun"])
    shop.cancel(shop.begun("begun"))
    shop.add("waiting", "wait", args=["waiting"])
    shop.cancel(waiting := shop.sent("waiting"))
    assert shop.outcome("waiting")["status"] == "cancelled"
    assert not shop.ask(ROWS.format(**waiting) + ".exists()")
    shop.release("begun")
    assert shop.outcome("begun")["status"] == "succeeded"


def test_a_deleted_entry_is_lost(shop):
    shop.add("deleted", "fail", routing={"queue": "nobody"})
    shop.ask(ROWS.format(**shop.sent("deleted")) + ".delete()")
    assert shop.outcome("deleted")["status"] == "lost"


def test_the_next_node_follows_what_the_last_one_sent(shop, replace_node, request):
    name = request.node.callspec.id
    shop.add(name, "wait", args=[name], retries=1, retry_delay=0)
    shop.begun(name)
    replace_node()
    shop.release(name)
    assert shop.outcome(name)["result"] == "released"
    assert (shop.times_run(name), len(shop.runs(name))) == (1, 1)

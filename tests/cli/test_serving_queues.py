"""`runscheduler --queues` and `--exclude-queues`."""

import json

import pytest

from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

QUEUES = {"MORE_SETTINGS": "TICKWHEEL['QUEUES'] = ['mail', 'pdf', 'sms']"}


def test_a_node_runs_only_the_queues_that_it_is_given(site):
    def ran():
        return dict(site.sql("SELECT queue, node FROM tickwheel_taskrun WHERE status = 'succeeded'"))

    site.python(
        """
        from django_tickwheel import scheduler
        names = scheduler.queues()
        scheduler.enqueue_many({"function": "platform.python_version", "queue": q} for q in names)
        """,
        env=QUEUES,
    )
    first = site.start_node("--queues", " MAIL, default,", "--queues", "sms", env=QUEUES)
    first.wait_for("Queues: default, mail, sms.")
    wait_until(lambda: ran().keys() == {"default", "mail", "sms"}, 30, explain=first.output)
    second = site.start_node("--exclude-queues", "Default,mail,sms", env=QUEUES)
    waited = site.manage(
        *("tickwheel", "enqueue", "builtins.print", "--arg", "hello", "--queue", "pdf", "--wait", "--json"),
        env=QUEUES,
    )
    run = json.loads(waited.stdout)
    assert (run["output"], f":{second.pid}:" in run["node"]) == ("hello\n", True)
    assert (first.stop(), second.stop()) == (0, 0)
    assert site.sql("SELECT DISTINCT node FROM tickwheel_taskrun WHERE queue = 'pdf'") == [(run["node"],)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--queues", "pdf,mial"], "Did you mean mail?"),
        (["--exclude-queues", "video"], "There is no queue named 'video'."),
        (["--queues", "pdf", "--exclude-queues", "PDF"], "no queue to serve"),
        (["--queues", ""], "no queue to serve"),
    ],
)
def test_a_bad_choice_of_queues_starts_no_node(site, flags, cause):
    done = site.manage("runscheduler", *flags, env=QUEUES, check=False, timeout=30)
    assert (done.returncode, done.stderr.count("\n"), cause in done.stderr) == (2, 1, True), done.stderr
    assert site.sql("SELECT name FROM tickwheel_node") == []

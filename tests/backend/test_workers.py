"""Under `runscheduler`, whose processes have not imported the tasks."""

import json

from tests.backend.conftest import BACKEND, PACKAGES
from tests.support.site import Site, scratch_database
from tests.support.waiting import wait_until

# On Django 6 this project uses both packages at once.
TASKS = f"""
    import os
    import time

    from {PACKAGES[0]} import task as backported
    from {PACKAGES[-1]} import task

    from django_tickwheel import periodic, register

    @periodic(interval="200ms", timeout="30s")
    @task(queue_name="mail")
    def tick():
        return os.getpid()

    @register(timeout="200ms", retries=0)
    @backported
    def hang():
        time.sleep(60)
"""
JOBS = f"""
    import os

    from {PACKAGES[0]} import task as backported
    from {PACKAGES[-1]} import task

    @backported
    def pid():
        return os.getpid()

    @task(takes_context=True)
    async def second_time(context):
        if context.attempt == 1:
            raise ConnectionError("Try again.")
        return context.task_result.worker_ids

    @task
    async def quiet():
        return "é"

    @task
    def crash():
        os._exit(1)
"""
SETTINGS = f"""
    TASKS = {{
        "default": {{
            "BACKEND": "{BACKEND}",
            "QUEUES": ["default", "mail"],
            "OPTIONS": {{"retries": 1, "retry_delay": 0}},
        }},
        "apart": {{"BACKEND": "{BACKEND}", "OPTIONS": {{"isolated": True}}}},
    }}
"""
ENQUEUE = """
    import json
    import time

    from shop import jobs, tasks

    results = [task.enqueue() for task in (jobs.pid, jobs.second_time, jobs.quiet)]
    results += [jobs.crash.using(backend="apart").enqueue(), tasks.hang.enqueue()]
    for result in results:
        while not result.is_finished:
            time.sleep(0.1)
            result.refresh()
    print(json.dumps([
        [
            type(result).__module__,
            result.return_value if result.status == "SUCCESSFUL" else result.status,
            [error.exception_class.__name__ for error in result.errors],
            result.worker_ids,
        ]
        for result in results
    ]))
"""


def test_tasks_run_in_worker_processes():
    with (
        scratch_database() as url,
        Site(TASKS, settings=SETTINGS, files={"shop/jobs.py": JOBS}, database_url=url) as site,
    ):
        node = site.start_node()
        pid, second_time, quiet, crash, hang = json.loads(site.python(ENQUEUE))
        ticks = "SELECT queue, origin FROM tickwheel_taskrun WHERE task_key = 'shop.tasks.tick'"
        wait_until(lambda: site.sql(f"{ticks} AND status = 'succeeded'"), 30, explain=node.output)
        assert node.stop() == 0
        assert set(site.sql(ticks)) == {("mail", "schedule")}

    (name,) = pid[3]
    assert f":{node.pid}:" in name
    assert pid[0] == f"{PACKAGES[0]}.base"
    assert isinstance(pid[1], int) and pid[1] != node.pid
    assert second_time == [f"{PACKAGES[-1]}.base", [name, name], ["ConnectionError"], [name, name]]
    assert quiet[1:3] == ["é", []]
    assert crash[1:3] == ["FAILED", ["RunFailed"]]
    assert hang[1:3] == ["FAILED", ["RunTimedOut"]]

import psutil
import pytest

pytestmark = pytest.mark.slow

DECLARING = "ALSO_IMPORT = 'declared'"
KEY = "shop.declared.tick"
WORKER = """
import threading, time
import mysite.wsgi, shop.tasks

print("serving with", threading.active_count(), "thread")
time.sleep(600)
"""


def test_web_workers_that_import_a_declared_task_never_run_it(project):
    workers = [project.site.start_python(WORKER, env={"MORE_SETTINGS": DECLARING}) for _ in range(4)]
    (node,) = project.nodes(DECLARING)
    for worker in workers:
        worker.wait_for("serving with 1 thread")
    project.catches_up(KEY, 1)
    for worker in workers:
        worker.kill()

    starts = project.starts(KEY)
    assert all(psutil.Process(node.pid) in psutil.Process(start.pid).parents() for start in starts)
    assert [start.instant - starts[0].instant for start in starts] == [
        n * 250_000 for n in range(len(starts))
    ]

import io
import logging
import sys
import threading
from contextlib import redirect_stdout

import pytest

from tests.support.waiting import wait_until


@pytest.fixture
def logger():
    """Stands alone, as one with propagate=False does."""
    logger = logging.getLogger("depot.alone")
    logger.propagate = False
    yield logger
    logger.handlers.clear()


@pytest.mark.parametrize("console", [True, False], ids=["console handler", "last resort"])
def test_everything_gets_through_and_is_recorded_once(open_bench, capsys, logger, console):
    bench = open_bench("threads")
    logger.handlers[:] = [logging.StreamHandler(sys.stderr)] * console

    def work():
        print("printed")
        logger.error("logged")

    assert bench.run(work).output == "printed\nERROR depot.alone: logged\n"
    assert capsys.readouterr() == ("printed\n", "logged\n")


def test_concurrent_runs_keep_their_own_output_and_show_it_early(open_bench):
    bench, release = open_bench("threads"), threading.Event()

    def work(name):
        print(name)
        release.wait(10)

    runs = [bench.submit(work, name) for name in "ab"]
    wait_until(lambda: [run.output_text for run in runs] == ["a\n", "b\n"])
    print("not in a run")
    release.set()
    assert [bench.wait(run).output for run in runs] == ["a\n", "b\n"]


def test_a_logged_exception_has_its_traceback(open_bench, logger):
    def work():
        try:
            raise KeyError("tea")
        except KeyError:
            logger.exception("oh")

    assert open_bench("threads").run(work).output.endswith("KeyError: 'tea'\n")


def test_the_last_executor_to_close_removes_the_hooks(open_bench):
    def hooks():
        return sys.stdout, sys.stderr, logging.Logger.callHandlers

    before = hooks()
    first, second = open_bench("threads"), open_bench("coroutines")
    first.close()
    assert not set(hooks()) & set(before)
    second.close()
    assert hooks() == before


def test_a_run_that_redirects_a_stream_does_so_for_itself_alone(open_bench, capsys):
    bench, inside, leave = open_bench("threads", workers=3), threading.Semaphore(0), {}

    def collect(name):
        leave[name] = threading.Event()
        with redirect_stdout(io.StringIO()) as collected:
            inside.release()
            leave[name].wait(10)
            print(name)
            sys.stdout.write(name)
        return collected.getvalue()

    first, second = bench.submit(collect, "a"), bench.submit(collect, "b")
    assert inside.acquire(timeout=10) and inside.acquire(timeout=10)
    assert bench.run(lambda: print("meanwhile")).output == "meanwhile\n"
    for name, call in (("a", first), ("b", second)):
        leave[name].set()
        assert bench.wait(call).result == f'"{name}\\n{name}"'
    bench.run(lambda: setattr(sys, "stdout", None))
    assert bench.run(lambda: print("afterwards")).output == "afterwards\n"
    assert capsys.readouterr().out == "meanwhile\nafterwards\n"

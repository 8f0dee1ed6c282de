import io
import json
import logging
import re
import sys
import threading
from contextlib import redirect_stdout
from copy import copy

import pytest

from tests.executors import samples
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


def test_secret_arguments_do_not_reach_the_console(open_bench, capsys, logger):
    def work(api_token):
        print("Signing in with", api_token)
        assert sys.stdout.buffer.write(b"\xc3\xa9 " + api_token.encode()) == 16
        logger.error("Refused %s", api_token)

    bench = open_bench("threads")
    logger.handlers[:] = []  # The last resort then writes to the console.
    call = bench.make(work, "s3cret-tea-42")
    call.arguments = '[["s3cret-tea-42"], {}]'
    bench.executor.submit([call])
    assert bench.wait(call).status == "succeeded"
    assert capsys.readouterr() == ("Signing in with ********\né ********", "Refused ********\n")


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


def redact(text):
    return re.sub(r"token=\S+", "token=[gone]", text)


def in_place(record):
    record.msg, record.args = redact(record.getMessage()), ()
    return True


def as_a_copy(record):
    in_place(record := copy(record))
    return record


class Redacting(logging.Formatter):
    def format(self, record):
        return json.dumps({"message": redact(super().format(record))})


@pytest.mark.parametrize(
    ("how", "level", "stored"),
    [
        (in_place, 0, "token=[gone]"),
        (in_place, logging.ERROR, "token=[gone]"),
        (as_a_copy, 0, "token=[gone]"),
        (Redacting(), 0, "token=********"),
        (lambda record: False, 0, None),
    ],
)
def test_a_line_is_stored_as_the_handlers_redact_it(open_bench, logger, how, level, stored):
    if how is as_a_copy and sys.version_info < (3, 12):
        pytest.skip("A filter cannot return a record yet.")
    logger.handlers[:] = [handler := logging.StreamHandler(io.StringIO())]
    handler.setLevel(level)
    (handler.setFormatter if isinstance(how, Redacting) else handler.addFilter)(how)
    output = open_bench("threads").run(lambda: logger.warning("Café\nsent token=%s on", "ab-12")).output
    assert output == (f"WARNING depot.alone: Café\nsent {stored} on\n" if stored else "")


def test_a_filter_sees_each_record_once_with_its_run(open_bench, logger):
    seen, bench = [], open_bench("threads")
    logger.addHandler(handler := logging.StreamHandler(io.StringIO()))
    handler.addFilter(lambda record: not seen.append(record.tickwheel))
    bench.run(lambda: logger.error("logged"))
    assert [(each["key"], each["run_id"], each["attempt"]) for each in seen] == [("key", 0, 1)]
    bench.close()
    assert len(handler.filters) == 1


@pytest.mark.parametrize("kind", ["workers", "isolated"])
def test_a_worker_scrubs_secret_arguments(open_bench, kind):
    outcome = open_bench(kind).run(samples.spill, "tok-4f9a8b7c")
    assert outcome.output == "******** and the rest"
    assert outcome.error.endswith("ValueError: ********\n")

import os
from threading import Thread

import pytest

from django_tickwheel.engine.run import Outcome, Run
from django_tickwheel.executors import console
from django_tickwheel.instants import SECOND, to_micros
from django_tickwheel.management.run_lines import RunLines
from tests.support.rig import NOON

AT = to_micros(NOON)


def ended(key, status, took=None, error="", **fields):
    run = Run(1, key, None, AT, AT)
    run.state, run.outcome = status, Outcome(status, None, 0, error=error)
    run.started_at, run.finished_at = took and AT, AT + (took or 0)
    vars(run).update(fields)
    return run


RUNS = [
    ended("quick", "succeeded", 1234),
    ended("slow\u202e", "succeeded", 95 * SECOND, attempt=2),
    ended("bad", "failed", 2 * SECOND, error="Traceback\nValueError: \x1b[2J\n"),
    ended("busy", "skipped", reason="It is still running."),
    ended("late", "missed", reason="No node ran.", instants=1200),
]


@pytest.fixture(autouse=True)
def berlin(settings):
    settings.TIME_ZONE = "Europe/Berlin"


def test_a_batch_is_one_write_of_a_line_per_run():
    writes = []
    RunLines(writes.append)(RUNS)
    assert writes == [
        "2027-03-01 13:00:00  quick  succeeded in 1.2 ms\n"
        "2027-03-01 13:01:35  slow\\u202e  succeeded in 1m35s (attempt 2)\n"
        "2027-03-01 13:00:02  bad  failed after 2.0 s: ValueError: \\x1b[2J\n"
        "2027-03-01 13:00:00  busy  skipped: It is still running.\n"
        "2027-03-01 13:00:00  late  missed (1,200 instants): No node ran.\n"
    ]


def test_only_problems():
    writes = []
    lines = RunLines(writes.append, only_problems=True)
    lines(RUNS[:2])
    lines(RUNS)
    (text,) = writes
    assert [line.split()[2] for line in text.splitlines()] == ["bad", "late"]


def test_output_for_a_stalled_reader_is_bounded_and_the_gap_is_marked(monkeypatch):
    monkeypatch.setattr(console, "Thread", lambda name, **options: Thread(**options))  # it never ends
    reading, writing = os.pipe()
    stream, megabyte = console.NonBlockingStream(writing), b"x" * 2**20
    for _ in range(20):
        stream.write(megabyte)
    with open(reading, "rb") as reader:
        assert reader.read(9 * 2**20) == megabyte * 9
        stream.drain()
        stream.write(b"again\n")
        assert [reader.readline() for _ in range(3)] == [
            b"\n",
            b"[11,534,336 bytes of output were dropped: nothing was reading]\n",
            b"again\n",
        ]
    os.close(writing)

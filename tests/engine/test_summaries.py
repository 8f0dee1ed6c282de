import pytest

from django_tickwheel.engine.run import summarize
from django_tickwheel.executors.tracebacks import traceback_text


def traceback_of(error, cause=None):
    try:
        raise error from cause
    except Exception as raised:
        return traceback_text(raised)


@pytest.mark.parametrize(
    ("error", "summary"),
    [
        (traceback_of(ValueError("no address")), "ValueError: no address"),
        (traceback_of(ValueError("2 faults\nname\n  is missing\n")), "ValueError: 2 faults name is missing"),
        (traceback_of(OSError("outer\nmore"), KeyError("inner")), "OSError: outer more"),
        (
            traceback_of(ExceptionGroup("two", [KeyError(), OSError()])),
            "ExceptionGroup: two (2 sub-exceptions)",
        ),
        (traceback_of(ValueError("x\n" * 50_000)), ("ValueError:" + " x" * 200)[:300]),
        ("TimeoutError: from a worker\nwith no frames", "TimeoutError: from a worker with no frames"),
        ("", ""),
    ],
    ids=lambda text: text[:20],
)
def test_an_exception_is_summed_up_by_its_type_and_message(error, summary):
    assert summarize("", error) == summary

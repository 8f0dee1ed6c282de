"""Tracebacks that show the project's code, without the frames that called it."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from traceback import TracebackException
from typing import TypeVar

from django_tickwheel.text import storable

Frame = TypeVar("Frame")

_PACKAGE = Path(__file__).parent.parent
OWN_FILES = (str(_PACKAGE / "executors"), str(_PACKAGE / "functions"))


def tidy_frames(frames: Sequence[Frame], place: Callable[[Frame], tuple[str, str]]) -> list[Frame]:
    """The frames without Tickwheel's own. `place` gives a frame's file and the name of its function."""
    kept: list[Frame] = []
    ours = False
    for frame in frames:
        file, name = place(frame)
        # We reach middleware through contextlib.
        ours = file.startswith(OWN_FILES) or (ours and file == contextlib.__file__)
        if not ours:
            kept.append(frame)
        elif name == "_wait_for":  # What stands between our call and our await is asgiref's.
            kept.clear()
    return kept


def traceback_text(error: BaseException, scrub: Callable[[str], str] = str) -> str:
    """Format the traceback. `scrub` is applied before the text is cut, which could leave half a secret."""
    try:
        report = TracebackException.from_exception(error)
        # Where middleware has raised in turn, the function's own exception is further down the chain.
        link: TracebackException | None = report
        while link is not None:
            link.stack[:] = tidy_frames(link.stack, lambda frame: (frame.filename, frame.name))
            link = link.__cause__ or link.__context__
        return storable(scrub("".join(report.format())))
    except BaseException:
        return storable(f"{type(error).__name__}: (its traceback could not be formatted)")

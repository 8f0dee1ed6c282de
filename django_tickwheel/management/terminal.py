"""Text for a terminal, in which nothing that a user or a task wrote can act as an escape sequence."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.core.management.base import OutputWrapper
from django.utils import timezone
from tqdm import tqdm

from django_tickwheel.instants import MILLISECOND, MINUTE, SECOND, Micros, to_timedelta
from django_tickwheel.triggers import format_duration

# This matches control characters, line separators, surrogates, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text on one line, with each unsafe character written as an escape."""
    return text if text.isprintable() else _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in text.rstrip("\n").split("\n"))


def brief_duration(span: Micros) -> str:
    if span < SECOND:
        return f"{span / MILLISECOND:.1f} ms"
    return f"{span / SECOND:.1f} s" if span < MINUTE else format_duration(to_timedelta(span - span % SECOND))


def cell(value: Any) -> str:
    match value:
        case str():
            return printable(value)
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case datetime():
            return f"{value.astimezone(timezone.get_default_timezone()):%Y-%m-%d %H:%M:%S %Z}"
        case timedelta():
            return format_duration(value)
        case int():
            return f"{value:,}"
    return printable(json.dumps(value, ensure_ascii=False))


def table(rows: Iterable[Sequence[Any]]) -> str:
    cells = [[cell(value) for value in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(_padded, row, widths)).rstrip() for row in cells)


def facts(named: Mapping[str, Any]) -> str:
    """A table of names and values, which leaves out the empty values."""
    return table((name.replace("_", " "), value) for name, value in named.items() if value not in ("", None))


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from wcwidth import wcswidth  # Its tables are slow to load, and most output is ASCII.

    return int(wcswidth(text))


class Console:
    """Answers go to stdout, as text or as one JSON value. Everything else goes to stderr."""

    def __init__(self, stdout: OutputWrapper, stderr: OutputWrapper, options: Mapping[str, Any]) -> None:
        self.stdout, self.stderr = stdout, stderr
        self.json: bool = options["json"]
        self._quiet = options["verbosity"] == 0
        self.answered = False

    def answer(self, data: Any, *paragraphs: str) -> None:
        self.answered = True
        if self.json:
            self.stdout.write(json.dumps(data, default=_for_json))
        else:
            self.stdout.write(printable_lines("\n\n".join(filter(None, paragraphs))))

    def remark(self, text: str, ending: str = "\n") -> None:
        self.stderr.write(printable(text), style_func=str, ending=ending)
        self.stderr.flush()

    def progress(self, label: str, unit: str, total: int | None = None) -> "tqdm[Any]":
        """A progress bar that shows only in a terminal, and only once the work has taken a while."""
        hidden = self._quiet or not self.stderr.isatty()
        return tqdm(
            desc=label, unit=f" {unit}", total=total, disable=hidden, delay=0.5, miniters=0, leave=False
        )


def _for_json(value: datetime | timedelta) -> str | float:
    return value.isoformat() if isinstance(value, datetime) else value.total_seconds()

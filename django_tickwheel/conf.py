"""The `TICKWHEEL` setting, validated."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.utils.module_loading import import_string

from django_tickwheel import values
from django_tickwheel.instants import MILLISECOND, MINUTE, SECOND, Micros

DAY: Micros = 24 * 60 * MINUTE


class QueueRules(NamedTuple):
    limit: int | None = None
    rate: values.Rate | None = None


@dataclass(frozen=True, slots=True)
class Config:
    storage: str = "database"
    workers: int = 16
    processes: int | None = None  # By default there is one for each core, up to four.
    process_memory: int | None = 1024**3
    max_concurrency: int | None = None
    concurrency_policy: str = "block"
    tick: Micros = MILLISECOND
    wheel_size: int = 4096
    shutdown_grace: Micros = 25 * SECOND
    lost_after: Micros = 30 * SECOND
    overdue_after: Micros = MINUTE
    warn_after: Micros | None = 60 * MINUTE
    keep_runs: Micros | None = 30 * DAY
    keep_failures: Micros | None = 0  # Failures stay at least as long as other runs: see `failures_kept`.
    keep_summaries: Micros | None = 400 * DAY
    keep_audit: Micros | None = 365 * DAY
    keep_finished: Micros | None = None
    functions: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    monitoring_token: str = ""
    site_url: str = ""
    environment: str = ""
    queues: Mapping[str, QueueRules] = field(default_factory=lambda: {"default": QueueRules()}, hash=False)
    middleware: tuple[str, ...] = ()

    @property
    def failures_kept(self) -> Micros | None:
        return _longer(self.keep_runs, self.keep_failures)

    @property
    def summaries_kept(self) -> Micros | None:
        return _longer(self.failures_kept, self.keep_summaries)


def _longer(one: Micros | None, other: Micros | None) -> Micros | None:
    """`None` means for ever."""
    return None if one is None or other is None else max(one, other)


def _names(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list | tuple | set) or not all(isinstance(name, str) for name in value):
        raise ValueError("Give a list of names.")
    return tuple(name.strip() for name in value)


def _queues(value: Any) -> dict[str, QueueRules]:
    if isinstance(value, list | tuple | set):
        value = dict.fromkeys(_names(value))
    if not isinstance(value, Mapping):
        raise ValueError('Give a dict such as {"payments": {"limit": 5}}.')
    queues: dict[str, QueueRules] = {}
    for given, rules in value.items():
        try:
            name = values.line(100)(given)
            if not name or "," in name:
                raise ValueError("A queue needs a name, and one without a comma.")
            if any(name.casefold() == other.casefold() for other in queues):
                raise ValueError("Another queue's name differs from this only in letter case.")
            queues["default" if name.casefold() == "default" else name] = _queue_rules(rules or {})
        except ValueError as error:
            raise ValueError(f"Queue {given!r}: {error}") from None
    return queues


def _queue_rules(rules: Any) -> QueueRules:
    if isinstance(rules, Mapping):
        given = {str(name).strip().lower(): value for name, value in rules.items()}
        if given.keys() <= set(QueueRules._fields):
            limit, rate = given.get("limit"), given.get("rate")
            return QueueRules(values.positive_limit(limit), values.optional(values.rate)(rate))
    raise ValueError('Give a dict with "limit", "rate", both or neither.')


def _implicit_queues() -> dict[str, QueueRules]:
    """The default queue, and those that are listed for our django.tasks backend or a subclass."""
    names = ["default"]
    for params in getattr(settings, "TASKS", {}).values():
        with suppress(ImportError, KeyError):  # django.tasks reports a bad entry itself.
            if params["QUEUES"] and getattr(import_string(params["BACKEND"]), "runs_in_tickwheel", False):
                names += params["QUEUES"]
    return dict.fromkeys(names, QueueRules())


def _site_url(value: Any) -> str:
    url = values.line(1000)(value or "")
    return url if not url or "://" in url else f"https://{url}"


_retention = values.optional(values.span(SECOND))

READERS: dict[str, Callable[[Any], Any]] = {
    "storage": values.one_of("database", "memory"),
    "workers": values.whole_number(1, 1000),
    "processes": values.optional(values.whole_number(0, 1000)),
    "process_memory": values.optional(values.size),
    "max_concurrency": values.limit,
    "concurrency_policy": values.one_of("block", "skip"),
    "tick": values.span(10, SECOND),
    "wheel_size": values.whole_number(2, 1 << 20),
    "shutdown_grace": values.span(0),
    "lost_after": values.span(SECOND),
    "overdue_after": values.span(SECOND),
    "warn_after": values.optional(values.span(MILLISECOND)),
    "keep_runs": _retention,
    "keep_failures": _retention,
    "keep_summaries": _retention,
    "keep_audit": _retention,
    "keep_finished": _retention,
    "functions": _names,
    "commands": _names,
    "monitoring_token": lambda token: values.line(1000)(token or ""),
    "site_url": _site_url,
    "environment": lambda name: values.line(100)(name or ""),
    "queues": _queues,
    "middleware": _names,
}


def read_settings() -> tuple[Config, list[str]]:
    """The valid part of the setting, and a message for each entry that is not."""
    given = getattr(settings, "TICKWHEEL", {})
    if not isinstance(given, Mapping):
        return Config(), ["TICKWHEEL must be a dict."]
    known = [name.upper() for name in READERS]
    valid, problems = {}, []
    for name, value in given.items():
        if name not in known:
            guess = get_close_matches(str(name).upper(), known, n=1)
            hint = f"Did you mean {guess[0]!r}?" if guess else f"The keys are {', '.join(known)}."
            problems.append(f"TICKWHEEL has an unknown key {name!r}. {hint}")
            continue
        try:
            valid[name.lower()] = READERS[name.lower()](value)
        except ValueError as error:
            problems.append(f"TICKWHEEL[{name!r}]: {error}")
    valid["queues"] = _implicit_queues() | valid.get("queues", {})
    return Config(**valid), problems


@cache
def get_config() -> Config:
    config, problems = read_settings()
    if problems:
        raise ImproperlyConfigured(" ".join(problems))
    return config


@receiver(setting_changed)
def _forget_config(*, setting: str, **_: Any) -> None:
    if setting in ("TICKWHEEL", "TASKS"):
        get_config.cache_clear()

"""What goes wrong in a command, as a plain message and an exit status."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from importlib import import_module

from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.core.management.base import CommandError
from django.db import DEFAULT_DB_ALIAS, Error, connections
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

from django_tickwheel.api.operations import write_alias
from django_tickwheel.errors import RunNotFound, TaskNotFound
from django_tickwheel.management.terminal import printable_lines


class Exit(IntEnum):
    NO = 1  # The answer is no, as for a failed health check or an awaited run that failed.
    BAD_INPUT = 2  # This is also the status that argparse uses.
    NOT_FOUND = 3
    UNAVAILABLE = 4
    STILL_WAITING = 5
    INTERRUPTED = 130
    READER_GONE = 141


class Failure(CommandError):
    def __init__(self, message: str, status: Exit, options: dict[str, list[str]] | None = None) -> None:
        super().__init__(printable_lines(message), returncode=int(status))
        self.options = options or {}  # This has the faults of each option that was refused.


@contextmanager
def plain_failures() -> Iterator[None]:
    """Turn each error that a user can cause or mend into a `Failure`, which is shown with no traceback."""
    try:
        yield
    except ValidationError as error:
        faults = error.message_dict if hasattr(error, "error_dict") else {}
        lines = [f"{name}: {' '.join(texts)}" for name, texts in faults.items()] or error.messages
        raise Failure("\n".join(lines), Exit.BAD_INPUT, faults) from error
    except (TaskNotFound, RunNotFound) as error:
        raise Failure(str(error), Exit.NOT_FOUND) from error
    except ImproperlyConfigured as error:
        raise Failure(str(error), Exit.UNAVAILABLE) from error
    except Error as error:
        # Missing migrations are the likeliest cause. If connecting has failed, asking would only wait again.
        if connections[write_alias()].connection is not None:
            require_migrations()
        raise _database_failure(error) from error
    except KeyboardInterrupt:
        raise Failure("Interrupted.", Exit.INTERRUPTED) from None


def require_migrations() -> None:
    """This compares only names, because loading a large project's migration graph takes seconds."""
    package, _ = MigrationLoader.migrations_module("tickwheel")
    if package is None:
        return
    alias = write_alias()
    try:
        applied = MigrationRecorder(connections[alias]).applied_migrations()
    except Error as error:
        raise _database_failure(error) from error
    modules = pkgutil.iter_modules(import_module(package).__path__)
    if any(("tickwheel", module.name) not in applied for module in modules if module.name[0] != "_"):
        flag = "" if alias == DEFAULT_DB_ALIAS else f" --database {alias}"
        message = f"Tickwheel has unapplied migrations. Run `manage.py migrate{flag}` first."
        raise Failure(message, Exit.UNAVAILABLE)


def _database_failure(error: Exception) -> Failure:
    cause = " ".join(str(error).split())
    return Failure(f"The database {write_alias()!r} cannot be used: {cause}", Exit.UNAVAILABLE)

"""Who is making the current changes, for the audit log."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from django_tickwheel.text import storable

current_actor: ContextVar[tuple[str, str]] = ContextVar("tickwheel_actor", default=("api", ""))


@contextmanager
def acting_as(actor: object, *, source: str = "api") -> Iterator[None]:
    """Credit the changes made in this block to `actor`, such as a user."""
    token = current_actor.set((source, storable(str(actor))[:200]))
    try:
        yield
    finally:
        current_actor.reset(token)

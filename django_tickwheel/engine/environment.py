"""Tells a database from a copy of it, by a name that the first node writes into it."""

from django.core.exceptions import ImproperlyConfigured

from django_tickwheel.engine.storage import Storage


def why_foreign(stored: str, own: str) -> str:
    """Why a node with its `own` setting must not serve the database, if so."""
    if not stored or stored.casefold() == own.casefold():
        return ""
    setting = f"is {own!r}" if own else "is not set"
    return (
        f'This database belongs to the environment {stored!r}, but TICKWHEEL["ENVIRONMENT"] {setting}. '
        "If it is a copy that this environment is to use, run `manage.py tickwheel adopt`."
    )


def check_or_name(storage: Storage) -> None:
    """Give the database this environment's name if it has none, or raise if it has another."""
    own, stored = storage.config.environment, storage.nodes.read_cluster().environment
    if own and not stored:
        with storage.editing():
            if not (stored := storage.nodes.read_cluster(lock=True).environment):
                storage.nodes.write_environment(own)
    if reason := why_foreign(stored, own):
        raise ImproperlyConfigured(reason)

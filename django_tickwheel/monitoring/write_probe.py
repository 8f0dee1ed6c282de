"""Finds out whether the database takes writes, which no read can tell."""

from secrets import token_hex

from django.db import DatabaseError, transaction

from django_tickwheel.models import Lock
from django_tickwheel.storage.database.connections import is_lock_timeout

_SIZE = 16_000  # In hex this fills several pages, which a full disk has no room for.


def why_unwritable(alias: str) -> str:
    row = Lock.objects.using(alias).filter(name=(name := f"probe {token_hex(8)}"))
    try:
        with transaction.atomic(alias):
            row.create(name=name, state=token_hex(_SIZE))
            row.delete()
    except DatabaseError as error:
        return "" if is_lock_timeout(error) else " ".join(str(error).split())
    return ""

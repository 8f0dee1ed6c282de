from types import ModuleType


def orm_writes() -> ModuleType:
    """Model writes take the same path as the API's, whose storage is in turn built on the models."""
    from django_tickwheel.storage.database import orm_writes

    return orm_writes

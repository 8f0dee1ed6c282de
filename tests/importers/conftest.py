import pytest
from django.db import connection

from django_tickwheel.functions import registry
from tests.importers.old_tables import MODELS


@pytest.fixture(scope="module")
def tables(django_db_setup, django_db_blocker):
    def each_table(action):
        with django_db_blocker.unblock(), connection.schema_editor() as editor:
            for model in MODELS:
                getattr(editor, action)(model)

    each_table("create_model")
    yield
    each_table("delete_model")


@pytest.fixture
def rig(tables, db_rig, monkeypatch):
    """The old tables, empty, at NOON. What a test registers is forgotten afterwards."""
    monkeypatch.setattr(registry, "_by_path", dict(registry._by_path))
    monkeypatch.setattr(registry, "_by_target", dict(registry._by_target))
    return db_rig

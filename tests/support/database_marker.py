"""A pytest plugin that marks the tests that touch a database, so that CI repeats only those on each one."""

import pytest

DATABASE_FIXTURES = {"db", "transactional_db", "django_db_setup", "live_server"}


def pytest_configure(config):
    config.addinivalue_line("markers", "database: touches the database that DATABASE_URL names")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if (
            item.get_closest_marker("django_db")
            or DATABASE_FIXTURES.intersection(item.fixturenames)
            or hasattr(item.module, "scratch_database")
        ):
            item.add_marker("database")

import pytest

from tests.processes.hazards import open_hazards
from tests.processes.project import open_project
from tests.support.databases import scratch_database
from tests.support.servers import Postgres
from tests.support.tools import require


@pytest.fixture(scope="package")
def shared_project(django_db_setup):  # which has CI repeat these tests on each database
    with scratch_database() as url, open_project(url) as project:
        yield project


@pytest.fixture
def project(shared_project):
    """A site on the kind of database that DATABASE_URL names."""
    yield shared_project
    shared_project.reset()


@pytest.fixture(scope="package")
def postgres():
    require(Postgres)
    with Postgres() as server:
        yield server


@pytest.fixture(scope="package")
def shared_private_project(postgres):
    with open_project(postgres.url) as project:
        yield project


@pytest.fixture
def private_project(shared_private_project, postgres):
    """A site on a PostgreSQL server that the test may stop."""
    yield shared_private_project
    if not postgres.ready():
        postgres.start()
    shared_private_project.nodes()
    shared_private_project.reset()


@pytest.fixture(scope="package")
def shared_hazards(django_db_setup):
    with scratch_database() as url, open_hazards(url) as project:
        yield project


@pytest.fixture
def hazards(shared_hazards):
    """Like `project`, with the functions of hazards.py as well."""
    yield shared_hazards
    shared_hazards.reset()


@pytest.fixture(scope="package")
def shared_private_hazards(postgres):
    with scratch_database(postgres.url) as url, open_hazards(url) as project:
        yield project


@pytest.fixture
def private_hazards(shared_private_hazards):
    """Like `hazards`, in a database of its own on the server `postgres`."""
    yield shared_private_hazards
    shared_private_hazards.nodes()
    shared_private_hazards.reset()

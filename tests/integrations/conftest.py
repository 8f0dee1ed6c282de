import pytest

from django_tickwheel import scheduler
from django_tickwheel.testing import Simulation
from tests.integrations import samples


@pytest.fixture
def use(settings):
    """Lists middleware. A name with no dot is that of a class in samples.py."""

    def use(*names):
        paths = [name if "." in name else f"{samples.__name__}.{name}" for name in names]
        settings.TICKWHEEL = {**getattr(settings, "TICKWHEEL", {}), "MIDDLEWARE": paths}

    samples.seen.clear()
    return use


@pytest.fixture
def simulation(db):
    with Simulation("2030-01-01 00:00:30+00:00", declared=False, raise_exceptions=False) as simulation:
        yield simulation


@pytest.fixture(params=[samples.plain, samples.coroutine], ids=["plain", "async"])
def run(request, simulation):
    """Runs a job that takes these steps, one in each attempt, and returns its runs."""

    def run(*steps, **options):
        scheduler.enqueue(request.param, steps, **options)
        return simulation.advance("1m")

    return run

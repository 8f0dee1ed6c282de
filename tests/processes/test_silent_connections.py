import pytest

from tests.support.proxy import Proxy

pytestmark = pytest.mark.slow


def test_a_connection_that_answers_nothing_is_reported_and_replaced(private_hazards, postgres):
    project = private_hazards
    with Proxy(postgres.port) as proxy:
        (node,) = project.nodes(f"DATABASES['default']['PORT'] = {proxy.port}")
        project.add_canary()
        project.catches_up()
        warned = len(project.warnings())

        proxy.silence()

        project.catches_up(seconds=1)
        assert len(project.warnings()) > warned
        # A claim whose commit went unanswered may end as lost.
        project.assert_each_instant_once(besides=["lost"])
        assert node.running

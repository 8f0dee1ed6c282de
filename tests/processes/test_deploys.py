"""The examples of the how-tos on fan-out and long jobs get through deploys and freezes."""

from collections import Counter

import pytest

from tests.processes.saas import FREEZES, bill, open_saas, write_statements
from tests.support.databases import scratch_database

pytestmark = pytest.mark.slow

CUSTOMERS = 300


@pytest.fixture
def url(postgres):
    with scratch_database(postgres.url) as url:
        yield url


def test_billing_keeps_to_its_limit_and_charges_each_customer_once(url):
    with open_saas(url) as saas:
        billing = bill(saas, CUSTOMERS, pace=1, poll_every=0.5, hurry=True)

        assert billing.left_after_deploys > 0
        assert billing.charged == list(range(1, CUSTOMERS + 1))
        assert billing.at_once == 5
        assert Counter(saas.job_statuses()) == {"succeeded": CUSTOMERS - 3, "failed": 3}
        assert len({poll.due for poll in billing.polls}) == len(billing.polls) > 1


def test_a_long_job_does_each_item_once_through_deploys_and_freezes(url):
    with open_saas(url, LOST_AFTER=2) as saas:
        write_statements(saas, 2000, "write_statements", pace=0.1, batch_size=2, freezes=FREEZES, retries=10)

        assert [customer for customer, _ in saas.statements()] == list(range(1, 2001))
        statuses = Counter(saas.job_statuses())
        assert statuses["deferred"] >= 3
        assert statuses["lost"] >= 2
        assert statuses["succeeded"] == 1
        # The attempt whose transaction was ended for it finds its connection gone, and fails.
        assert statuses.pop("failed", 0) <= 1
        assert statuses.keys() == {"deferred", "lost", "succeeded"}


def test_a_long_job_that_is_cut_off_goes_on_from_its_checkpoint_and_spends_no_retry(url):
    with open_saas(url, SHUTDOWN_GRACE=0.2) as saas:
        write_statements(saas, 600, "write_statements_heedlessly", pace=0.1, batch_size=2, retries=1)

        assert [customer for customer, _ in saas.statements()] == list(range(1, 601))
        *earlier, last = saas.job_statuses()
        assert (set(earlier), last) == ({"lost"}, "succeeded")
        assert len(earlier) >= 3

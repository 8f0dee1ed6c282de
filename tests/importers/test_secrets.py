import pytest

from tests.importers.helpers import beat_task, q_schedule, run_import
from tests.test_secrets import TOKEN, WORD, assert_masked

pytestmark = pytest.mark.usefixtures("rig")


@pytest.mark.parametrize("path", ["tests.test_secrets.sync_crm", "not.registered"])
def test_a_report_shows_no_secret(path):
    name = "login" if "crm" in path else "password"
    beat_task(task=path, args=f'["acme", "{TOKEN}"]', kwargs=f'{{"{name}": "{WORD}"}}')
    q_schedule(func=path, args=f"'acme', '{TOKEN}'", kwargs=f"{name}='{WORD}'")
    for source in ("celery-beat", "django-q2"):
        assert_masked(run_import(source))
        assert_masked(run_import(source, "--json"))


def test_arguments_that_cannot_be_parsed_show_no_secret():
    path = "tests.test_secrets.sync_crm"
    beat_task(task=path, args=f'["acme", "{TOKEN}",,]', kwargs=f'{{"login": "{WORD}",,}}')
    q_schedule(func=path, args=f"('acme', '{TOKEN}', date(2027, 1, 1))", kwargs=f"login='{WORD}', on=date()")
    for source in ("celery-beat", "django-q2"):
        assert_masked(run_import(source))

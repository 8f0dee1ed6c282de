import pytest

from django_tickwheel.admin.forms.masks import unmasked
from django_tickwheel.functions import registry
from django_tickwheel.functions.limits import Refused
from django_tickwheel.functions.secrets import MASK
from tests.admin.browsing import Inputs, errors_of, stored
from tests.admin.form_functions import call_partner

PARTNER = registry.resolve(call_partner).path
SECRETS = {
    "api_token": "hush-token",
    "pin": "hush-pin",
    "headers": {"X-Api-Key": "hush-key", "Accept": "csv"},
}


@pytest.fixture
def task(rig):
    rig.scheduler.add("job", call_partner, kwargs={"team": 1, **SECRETS}, interval="1h")
    return stored()


def test_secrets_never_reach_the_page_and_survive_an_edit(staff, task):
    page = staff.edit_page()
    headers = Inputs(page.text).values["arg_headers"][0].replace("csv", "pdf")
    draft = staff.submit(page, arg_api_token="hush-new", _draft="")
    assert "hush" not in page.text + draft.text

    assert errors_of(staff.submit(page, arg_team="2", arg_headers=headers)) == {}
    assert stored().kwargs == {"team": 2, **SECRETS, "headers": {"X-Api-Key": "hush-key", "Accept": "pdf"}}


def test_a_secret_is_replaced_as_typed_or_removed(staff, task):
    assert errors_of(staff.submit(staff.edit_page(), arg_pin="1e3")) == {}
    assert stored().kwargs["pin"] == "1e3"
    assert errors_of(staff.submit(staff.edit_page(), arg_api_token="other", remove_arg_pin="on")) == {}
    assert stored().kwargs == {"team": 1, "api_token": "other", "headers": SECRETS["headers"]}


def test_a_refused_form_says_that_it_has_forgotten_a_typed_secret(staff, task):
    refused = staff.submit(staff.edit_page(), arg_api_token="hush-new", retries="x")
    assert "Type it again" in errors_of(refused)["arg_api_token"]
    assert "hush" not in refused.text


def test_a_copy_has_no_secrets(staff, task):
    page = staff.get("periodictask/add/", copy=task.pk)
    assert "hush" not in page.text
    assert set(errors_of(staff.submit(page))) == {"arg_api_token", "arg_headers"}
    assert errors_of(staff.submit(page, key="copy", arg_api_token="own", arg_headers="")) == {}
    assert stored("copy").kwargs == {"team": 1, "api_token": "own"}


def test_a_mask_is_put_back_only_where_its_secret_is_certain():
    shown, kept = ["--token", MASK, "--password", MASK], ["--token", "a", "--password", "b"]
    assert unmasked([*shown, "-v"], shown, kept) == [*kept, "-v"]
    for typed in (shown[2:], shown[2:] + shown[:2], [f"x{MASK}"]):
        with pytest.raises(Refused):
            unmasked(typed, shown, kept)

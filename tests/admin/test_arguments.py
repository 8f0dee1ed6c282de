from datetime import date, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from django_tickwheel.admin.forms.inputs import LinesField, PairsField
from django_tickwheel.functions import registry
from tests.admin.browsing import errors_of, stored, text_of
from tests.admin.functions import Address, Size, typed, variadic

TYPED, VARIADIC = registry.resolve(typed).path, registry.resolve(variadic).path
REPORT = "tests.shop.tasks.send_report"
CASES = {
    "count": (" 7 ", 7),
    "ratio": ("1.5", 1.5),
    "price": ("1.10", Decimal("1.10")),
    "loud": ("false", False),
    "text": (' "007" ', ' "007" '),
    "day": ("1 March 2027", date(2027, 3, 1)),
    "clock": ("09:30", time(9, 30)),
    "span": ("1h 30m", timedelta(minutes=90)),
    "token": ("0" * 32, UUID(int=0)),
    "size": ("2", Size.EXTRA_LARGE),
    "mode": ("slow", "slow"),
    "codes": ("1.50\r\n\r\ntrue", ["1.50", "true"]),
    "weights": ("a = 1\r\nb=2", {"a": 1, "b": 2}),
    "address": ("city = Köln", Address("Köln")),
    "limit": ("", None),
    "anything": ('[1, "2"]', [1, "2"]),
}


def received():
    task = stored()
    return registry.find(task.function).convert(task.args, task.kwargs)


def test_parameters_become_typed_fields_that_survive_an_edit(staff):
    page = staff.start_task(TYPED)
    assert "Takes &lt;b&gt;one&lt;/b&gt; of everything." in page.text
    for markup in ('type="text" name="arg_count"', 'type="date"', '<select name="arg_size"'):
        assert markup in page.text

    texts = {f"arg_{name}": text for name, (text, _value) in CASES.items()}
    assert errors_of(staff.add_task(TYPED, arg_moment="2027-03-01T09:00", **texts)) == {}
    _args, kwargs = received()
    assert f"{kwargs.pop('moment'):%F %R}" == "2027-03-01 09:00"
    assert kwargs == {name: value for name, (_text, value) in CASES.items()}

    # What the edit page shows, typed into a new task, gives the same arguments.
    form = staff.edit_page().context["form"]
    shown = {field.name: field.value() for field in form.argument_fields()}
    assert errors_of(staff.add_task(TYPED, key="copy", **shown | {"arg_token": "0" * 32})) == {}
    assert stored("copy").kwargs == stored().kwargs


def test_empty_fields_leave_the_defaults_to_the_function(staff):
    assert errors_of(staff.add_task(TYPED)) == {}
    assert received() == ([], {})


@pytest.mark.parametrize(
    ("name", "text"),
    [("count", "0"), ("count", "x"), ("span", "5:00"), ("weights", "a = x"), ("address", "floor = 1")],
)
def test_a_wrong_argument_is_reported_at_its_field(staff, name, text):
    assert list(errors_of(staff.add_task(TYPED, **{f"arg_{name}": text}))) == [f"arg_{name}"]


def test_a_required_argument_is_required(staff):
    assert errors_of(staff.add_task(REPORT)) == {"arg_team": "This field is required."}


def test_positional_and_variadic_parameters(staff):
    typed = {"arg_first": "1", "arg_more": "007\r\nb", "arg_options": "depth = 3\r\nlabel = two words"}
    assert errors_of(staff.add_task(VARIADIC, **typed)) == {}
    assert received() == ([1, 2, "007", "b"], {"depth": 3, "label": "two words"})

    assert errors_of(staff.submit(staff.edit_page(), arg_more="")) == {}
    assert received() == ([1, 2], {"depth": 3, "label": "two words"})


def test_without_javascript_a_new_functions_arguments_are_shown_before_saving(staff):
    page = staff.submit(staff.get("periodictask/add/"), key="job", interval="1h", function=REPORT)
    assert "arguments" in errors_of(page)["function"]
    assert "Mail a team its report." in text_of(page)
    assert errors_of(staff.submit(page, arg_team="7")) == {}
    assert stored().kwargs == {"team": 7}


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.sampled_from(["7", "null", "NaN", '"', "a=b"]),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.dictionaries(st.text() | st.sampled_from(["a=b", '"', '"a"', " "]), VALUES, max_size=3))
def test_lines_and_pairs_read_back_what_they_write(mapping):
    pairs, lines, texts = PairsField(), LinesField(), LinesField(only_text=True)
    assert pairs.read(pairs.write(mapping)) == mapping
    assert lines.read(lines.write(mapping.values())) == list(mapping.values())
    assert texts.read(texts.write(mapping)) == list(mapping)

from hypothesis import given, settings
from hypothesis import strategies as st

from django_tickwheel.text import storable


@settings(derandomize=True, database=None)
@given(st.text(st.sampled_from("a\0é\ud800😀\n"), min_size=20, max_size=300), st.integers(10, 400))
def test_any_text_fits(text, limit):
    stored = storable(text, limit)
    assert len(stored.encode()) <= limit and "\0" not in stored
    assert storable(stored, limit) == stored


def test_text_is_cut_only_when_it_must_be():
    assert storable("é" * 100, 200) == "é" * 100
    cut = storable("<" + "é" * 100 + ">", 200)
    assert cut.startswith("<é") and cut.endswith("é>") and "cut from 102 characters" in cut

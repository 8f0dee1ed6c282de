"""pydantic words its faults only in English. These are the ones that typing an argument can cause."""

from django_tickwheel.language import gettext_noop
from django_tickwheel.stored_sentences import translated

COMMON_FAULTS = (
    gettext_noop("Field required."),
    gettext_noop("Extra inputs are not permitted."),
    gettext_noop("Input should be a valid string."),
    gettext_noop("Input should be a valid list."),
    gettext_noop("Input should be a valid dictionary."),
    gettext_noop("Input should be a valid integer."),
    gettext_noop("Input should be a valid integer, unable to parse string as an integer."),
    gettext_noop("Input should be a valid integer, got a number with a fractional part."),
    gettext_noop("Input should be a valid number."),
    gettext_noop("Input should be a valid number, unable to parse string as a number."),
    gettext_noop("Input should be a valid decimal."),
    gettext_noop("Input should be a valid boolean, unable to interpret input."),
    gettext_noop("Input should be greater than %(limit)s."),
    gettext_noop("Input should be greater than or equal to %(limit)s."),
    gettext_noop("Input should be less than %(limit)s."),
    gettext_noop("Input should be less than or equal to %(limit)s."),
    gettext_noop("String should have at least %(limit)d characters."),
    gettext_noop("String should have at most %(limit)d characters."),
    gettext_noop("String should match pattern %(pattern)r."),
)


def fault_in_words(message: str) -> str:
    """Any other fault stays a whole English sentence."""
    return translated(f"{message}.")

"""Which language Tickwheel's own words are in. What is stored or parsed is always in English."""

from contextlib import AbstractContextManager

from django.utils.translation import get_language, override, pgettext


def gettext_noop(sentence: str) -> str:
    """Marks a sentence that is stored in English, for `stored_sentences.translated` to find.

    Django's function of this name needs the settings, so it cannot mark a module's constants.
    """
    return sentence


def in_english() -> AbstractContextManager[None]:
    return override(None)


def own_language() -> str:
    """The active language if a catalog has Tickwheel's messages in it, or else the one that they come in.

    That is the site's default language if there is a catalog for it, and otherwise English.
    """
    active = get_language() or "en"
    # Translators: Give the code of this catalog's language, as in Django's LANGUAGES setting.
    found = pgettext("the language of Tickwheel's catalog", "en")
    return active if f"{active}-".lower().startswith(f"{found}-") else found


def is_translated() -> bool:
    """Whether Tickwheel's words are in the same language as Django's."""
    return own_language() == (get_language() or "en")


def in_own_language() -> AbstractContextManager[None]:
    """Django's words, such as weekdays, then match the sentences of Tickwheel's that they go into."""
    return override(own_language())

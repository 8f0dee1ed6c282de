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
    """The language that Tickwheel's messages come out in.

    It is the first with a catalog among the active language, the site's default language and English.
    """
    active = get_language() or "en"
    # Translators: Give the code of this catalog's language, as in Django's LANGUAGES setting.
    found = pgettext("the language of Tickwheel's catalog", "en")
    return active if f"{active}-".lower().startswith(f"{found}-") else found


def is_translated() -> bool:
    """Whether Tickwheel's words are in the same language as Django's."""
    return own_language() == (get_language() or "en")


def in_own_language() -> AbstractContextManager[None]:
    """Switch to `own_language`, so that Django's words, such as weekdays, match Tickwheel's sentence."""
    return override(own_language())

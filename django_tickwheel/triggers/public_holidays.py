"""Public holidays by country, region or market, from the optional `holidays` package."""

import re
from functools import lru_cache
from types import ModuleType

from django.utils.translation import gettext as _

from .refusals import short_text
from .wall_clock import Day, to_day


def parse_region(value: object) -> str:
    """The stored code: "DE" for a country, "DE-BY" for one of its regions, or "NYSE" for a market."""
    text = short_text(value, 100)
    country, *rest = re.split(r"\s*[-/_ ]\s*", text, maxsplit=1)
    try:
        known = (
            _package().country_holidays(country.upper()) if re.fullmatch("[A-Za-z]{2,3}", country) else None
        )
    except NotImplementedError:
        known = None
    if not getattr(known, "country", None):
        if text.upper() in _package().list_supported_financial():
            return text.upper()
        raise ValueError(
            _(
                "No holidays are known for %(text)r. Use a country code such as 'DE', 'DE-BY' for a region "
                "or 'NYSE' for a market."
            )
            % {"text": text}
        )
    assert known is not None
    if not rest:
        return str(known.country)
    spellings = {**known.subdivisions_aliases, **{code: code for code in known.subdivisions}}
    for spelling, code in spellings.items():
        if spelling.casefold() == rest[0].casefold():
            return f"{known.country}-{code}"
    raise ValueError(
        _("%(country)s has no region %(region)r. Its regions are: %(known)s.")
        % {"country": known.country, "region": rest[0], "known": ", ".join(known.subdivisions) or "-"}
    )


@lru_cache(maxsize=4096)
def holidays_in(region: str, year: int) -> frozenset[Day]:
    country, _dash, subdivision = region.partition("-")
    if len(country) > 2 or not country.isalpha():  # A country is stored as two letters.
        return frozenset(map(to_day, _package().financial_holidays(region, years=year)))
    return frozenset(map(to_day, _package().country_holidays(country, subdivision or None, years=year)))


@lru_cache(maxsize=1024)
def holidays_in_any(regions: frozenset[str], year: int) -> frozenset[Day]:
    return frozenset(day for region in regions for day in holidays_in(region, year))


def _package() -> ModuleType:
    try:
        import holidays
    except ImportError as error:
        raise ValueError(
            _("Public holidays need a package: install 'django-tickwheel[holidays]'.")
        ) from error
    return holidays

"""Time zones by the name of a city."""

import re
import unicodedata
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from django.utils.translation import gettext as _

from django_tickwheel.triggers import parse_zone

_IN_A_REGION = re.compile("(Africa|America|Antarctica|Arctic|Asia|Atlantic|Australia|Europe|Indian|Pacific)/")
# Large cities that no zone is named after.
_OTHER_CITIES = {
    "Africa/Casablanca": "Rabat",
    "Africa/Johannesburg": "Cape Town, Durban, Pretoria",
    "Africa/Lagos": "Abuja",
    "America/Chicago": "Austin, Dallas, Houston, Minneapolis, Nashville, New Orleans",
    "America/Denver": "Salt Lake City",
    "America/Edmonton": "Calgary",
    "America/Los_Angeles": "Las Vegas, San Diego, San Francisco, Seattle",
    "America/New_York": "Atlanta, Boston, Miami, Philadelphia, Washington DC",
    "America/Sao_Paulo": "Brasília, Rio de Janeiro",
    "America/Toronto": "Ottawa",
    "Asia/Dubai": "Abu Dhabi",
    "Asia/Ho_Chi_Minh": "Hanoi",
    "Asia/Karachi": "Islamabad, Lahore",
    "Asia/Kolkata": "Bangalore, Bengaluru, Chennai, Delhi, Mumbai, New Delhi, Pune",
    "Asia/Qatar": "Doha",
    "Asia/Riyadh": "Jeddah",
    "Asia/Seoul": "Busan",
    "Asia/Shanghai": "Beijing, Chengdu, Guangzhou, Hangzhou, Shenzhen, 北京, 上海",
    "Asia/Tokyo": "Kyoto, Osaka",
    "Europe/Amsterdam": "Rotterdam, The Hague",
    "Europe/Berlin": "Cologne, Frankfurt, Hamburg, Köln, Munich, München, Stuttgart",
    "Europe/Istanbul": "Ankara",
    "Europe/Lisbon": "Porto",
    "Europe/London": "Edinburgh, Glasgow, Manchester",
    "Europe/Madrid": "Barcelona, Seville",
    "Europe/Paris": "Lyon, Marseille",
    "Europe/Rome": "Milan, Naples",
    "Europe/Vienna": "Wien",
    "Europe/Warsaw": "Kraków",
    "Europe/Zurich": "Basel, Bern, Geneva",
    "Pacific/Auckland": "Wellington",
}


@cache
def zone_choices() -> list[tuple[str, str]]:
    """Each zone with its cities."""
    names = sorted(filter(_IN_A_REGION.match, available_timezones()))
    cities = ((name, [name.rpartition("/")[2].replace("_", " "), _OTHER_CITIES.get(name)]) for name in names)
    return [("UTC", "UTC"), *((name, ", ".join(filter(None, each))) for name, each in cities)]


def find_zone(text: str) -> ZoneInfo:
    """A zone by its name or one of its cities. Raises ValueError."""
    try:
        return parse_zone(_zones_by_city().get(_plain(text), text))
    except ValueError:
        message = _("“%s” is not a time zone. Type a large city near you, and choose from the list.")
        raise ValueError(message % text[:100]) from None


@cache
def _zones_by_city() -> dict[str, str]:
    # Where two zones have one city, the shorter name is an old one for the same zone.
    by_length = sorted(zone_choices(), key=lambda choice: len(choice[0]))
    return {_plain(city): name for name, cities in by_length for city in cities.split(", ")}


def _plain(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text[:100].casefold())))

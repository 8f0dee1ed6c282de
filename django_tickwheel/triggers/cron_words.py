"""A cron expression in words."""

from cron_descriptor import Options, get_description

from .cron import Cron, normalize_cron


def describe_cron(text: str) -> str:
    fields = Cron(normalize_cron(text)).fields
    return get_description(
        " ".join(fields).upper(), Options(locale_code="en_US", use_24hour_time_format=True)
    )

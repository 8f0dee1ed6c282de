"""Keeps Tickwheel's models out of ORM caches, which do not learn of what a node writes in plain SQL."""

from django.conf import settings


def opt_out(label: str) -> None:
    """Each cache reads its settings once, so call this before any app is ready."""
    if profiles := getattr(settings, "CACHEOPS", None):
        others = {name: each for name, each in profiles.items() if not name.lower().startswith(f"{label}.")}
        settings.CACHEOPS = others | {f"{label}.*": None}
    if any(app.partition(".")[0] == "cachalot" for app in settings.INSTALLED_APPS):
        settings.CACHALOT_UNCACHABLE_APPS = [*getattr(settings, "CACHALOT_UNCACHABLE_APPS", ()), label]

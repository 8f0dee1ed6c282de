"""Words a mail to `ADMINS` about one alert or many."""

from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import urlencode, urlsplit

from django.conf import settings
from django.core.mail import mail_admins
from django.urls import get_script_prefix, reverse
from django.utils import timezone
from django.utils.translation import gettext as _

from django_tickwheel.conf import Config
from django_tickwheel.engine.records import Alert
from django_tickwheel.instants import Micros, to_datetime
from django_tickwheel.stored_sentences import translated

_LOCAL_HOSTS = ("localhost", "127.0.0.1", "[::1]")


def mail_alerts(alerts: Sequence[Alert], config: Config, *, linked: bool) -> None:
    """Send one mail about the alerts. `linked` says whether the admin has pages for them."""
    site = _site_url(config) if linked and _has_admin() else None
    if len(alerts) == 1:
        subject, lines = _headline(alerts[0]), list(_in_full(alerts[0], site))
    else:
        counts = Counter(alert.kind for alert in alerts)
        subject = _(
            "Task alerts: %(task_critical)d failing, %(task_overdue)d overdue, %(task_recovered)d recovered"
        )
        subject, lines = subject % counts, [line for alert in alerts for line in _in_brief(alert, site)]
    if config.environment:
        lines.insert(0, _("Environment: %(name)s") % {"name": config.environment})
    # A header is one line, and in it "=?" would open an encoded word, which can spell anything.
    mail_admins(" ".join(subject.split()).replace("=?", "= ?"), "\n".join(lines))


def _headline(alert: Alert) -> str:
    return {
        "task_critical": _("Task %(key)s is failing"),
        "task_overdue": _("Task %(key)s is overdue"),
        "task_recovered": _("Task %(key)s has recovered"),
    }[alert.kind] % {"key": alert.task_key}


def _in_full(alert: Alert, site: str | None) -> Iterator[str]:
    details = alert.details
    yield _("Task: %(key)s") % {"key": alert.task_key}
    yield _("Noticed: %(time)s") % {"time": _local(alert.created_at)}
    if "attempt" in details:
        yield _("Run: %(id)d, attempt %(attempt)d") % {"id": alert.run_id, "attempt": details["attempt"]}
        yield _("Scheduled for: %(time)s") % {"time": _local(details["scheduled_for"])}
    if "consecutive_failures" in details:
        yield _("Failures in a row: %(count)d") % {"count": details["consecutive_failures"]}
    if site is not None:
        yield _link(alert, site)
    error = details.get("error") or alert.reason
    yield "\n" + (error if "\n" in error else translated(error))  # A traceback stays as it is.


def _in_brief(alert: Alert, site: str | None) -> Iterator[str]:
    yield f"\n{_local(alert.created_at)}  {_headline(alert)}"
    if alert.reason:
        yield translated(alert.reason)
    if site is not None:
        yield _link(alert, site)


def _local(instant: Micros) -> str:
    return to_datetime(instant, timezone.get_default_timezone()).isoformat(" ", "seconds")


def _link(alert: Alert, site: str) -> str:
    if alert.run_id:
        return site + _path("admin:tickwheel_taskrun_change", alert.run_id)
    return f"{site}{_path('admin:tickwheel_periodictask_changelist')}?{urlencode({'q': alert.task_key})}"


def _path(view: str, *args: int) -> str:
    """The view's path without the script prefix, which only some threads know."""
    return "/" + reverse(view, args=args).removeprefix(get_script_prefix())


def _has_admin() -> bool:
    try:
        reverse("admin:tickwheel_taskrun_changelist")
        reverse("admin:tickwheel_periodictask_changelist")
    except Exception:  # A project whose URLs cannot even be loaded needs its alerts all the more.
        return False
    return True


def _site_url(config: Config) -> str:
    """The site's address, as far as the settings tell it. Without one, a link is only a path."""
    hosts = [name for host in settings.ALLOWED_HOSTS if (name := host.lstrip(".")) not in _LOCAL_HOSTS]
    known = [config.site_url, *settings.CSRF_TRUSTED_ORIGINS, *(f"https://{host}" for host in hosts)]
    site = next((url for url in known if url and "*" not in url), "").rstrip("/")
    return site if urlsplit(site).path else site + (settings.FORCE_SCRIPT_NAME or "").rstrip("/")

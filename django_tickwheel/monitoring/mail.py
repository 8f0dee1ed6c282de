"""Mails `ADMINS` when a critical task keeps failing, is overdue, or recovers."""

import logging
from datetime import datetime
from typing import Any

from django.core.mail import mail_admins
from django.utils import timezone
from django.utils.translation import gettext as _

from django_tickwheel import signals

logger = logging.getLogger("django_tickwheel")


def connect() -> None:
    signals.task_critical.connect(_mail_critical)
    signals.task_overdue.connect(_mail_overdue)
    signals.task_recovered.connect(_mail_recovered)


def _mail_critical(*, key: str, consecutive_failures: int, error: str, **run: Any) -> None:
    failures = _("Failures in a row: %(count)d") % {"count": consecutive_failures}
    _send(_("Task %(key)s is failing"), key, *_describe(**run), failures, "", error)


def _mail_overdue(*, key: str, critical: bool, reason: str, **kwargs: Any) -> None:
    if critical:
        _send(_("Task %(key)s is overdue"), key, "", reason)


def _mail_recovered(*, key: str, critical: bool, **run: Any) -> None:
    if critical:
        _send(_("Task %(key)s has recovered"), key, *_describe(**run))


def _describe(*, run_id: int, attempt: int, scheduled_for: datetime, **kwargs: Any) -> list[str]:
    local = scheduled_for.astimezone(timezone.get_default_timezone())
    return [
        _("Run: %(id)d, attempt %(attempt)d") % {"id": run_id, "attempt": attempt},
        _("Scheduled for: %(time)s") % {"time": local.isoformat(" ", "seconds")},
    ]


def _send(subject: str, key: str, *lines: str) -> None:
    # A header is one line, and in it "=?" would open an encoded word, which can spell anything.
    plain_key = " ".join(key.split()).replace("=?", "= ?")
    body = "\n".join([_("Task: %(key)s") % {"key": key}, *lines])
    try:
        mail_admins(subject % {"key": plain_key}, body)
    except Exception:
        logger.exception("The alert about task %s could not be mailed.", key)

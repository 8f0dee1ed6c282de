"""Tasks of the other engines, for a node in the test's own process."""

import threading
from datetime import UTC, datetime

import django
from celery import Celery

from django_tickwheel import register

PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
PAST = datetime(2020, 1, 1, tzinfo=UTC)
gate = threading.Event()


def divide(by: int, wait: bool = False):
    assert not wait or gate.wait(30)
    return 6 // by


def celery_task(**config):
    app = Celery(set_as_current=False, broker="memory://")
    app.conf.update({"broker_transport_options": {"polling_interval": 0.01}} | config)
    return register(app.task(divide, shared=False))

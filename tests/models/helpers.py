from contextlib import contextmanager

from django.apps import apps
from django.core.management import call_command
from django.db.models import signals

from django_tickwheel.instants import as_project_time
from django_tickwheel.models import Calendar, PeriodicTask
from tests.support.rig import after

HOURLY = {"function": "tests.shop.tasks.work", "trigger": "interval", "trigger_config": "1h"}


def at(span):
    return as_project_time(after(span))


def dump(folder, *labels, format="json", **options):
    path = folder / f"dump.{format}"
    call_command("dumpdata", *labels or ["tickwheel"], format=format, output=path, verbosity=0, **options)
    return path


def load(*paths):
    call_command("loaddata", *paths, verbosity=0)


def empty_tables():
    PeriodicTask.objects.all().delete()
    Calendar.objects.all().delete()
    for model in apps.get_app_config("tickwheel").get_models():
        model.objects.all().delete()


@contextmanager
def signals_of(model):
    """(signal name, details) of each of the model's signals."""
    names = {getattr(signals, name): name for name in ("pre_save", "post_save", "pre_delete", "post_delete")}
    sent = []

    def note(signal, instance, **details):
        sent.append((names[signal], details | {"instance": instance, "pk": instance.pk}))

    for signal in names:
        signal.connect(note, model)
    try:
        yield sent
    finally:
        for signal in names:
            signal.disconnect(note, model)

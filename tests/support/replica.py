"""The router of the `replica` variant."""

import traceback


class ReplicaRouter:
    """Sends the app's reads of its own tables to the broken replica.

    What a test reads for its assertions stays on the primary, so the same tests run in every variant.
    """

    def db_for_read(self, model, **hints):
        if model._meta.app_label == "tickwheel" and calling_package() == "django_tickwheel":
            return "replica"
        return "default"

    def db_for_write(self, model, **hints):
        return "default"

    def allow_relation(self, first, second, **hints):
        return True

    def allow_migrate(self, db, app_label, **hints):
        return db == "default"


def calling_package():
    for frame, _ in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if module != __name__ and package in ("django_tickwheel", "tests"):
            return package
    return None

"""What the pages take from django-unfold, in a project that has installed it."""

from typing import TYPE_CHECKING, Any

from django.contrib import admin

from django_tickwheel.templatetags.tickwheel_admin import under_unfold

STYLESHEETS = ["tickwheel/base.css", "tickwheel/lists.css", "tickwheel/charts.css", "tickwheel/form.css"]
CHECKBOX_CLASSES: list[str] = []

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
elif under_unfold():
    # Unfold's templates have no add button and no working bulk actions for any other class.
    from unfold.admin import ModelAdmin
    from unfold.widgets import CHECKBOX_CLASSES

    STYLESHEETS.append("tickwheel/unfold.css")
else:
    ModelAdmin = admin.ModelAdmin

__all__ = ["CHECKBOX_CLASSES", "STYLESHEETS", "ModelAdmin"]

"""The admin's schedule builder, for a project's own forms."""

from django_tickwheel.forms.schedule_field import ScheduleField, ScheduleInput

__all__ = ["ScheduleField", "ScheduleInput"]

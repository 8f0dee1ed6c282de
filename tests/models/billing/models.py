"""A project's models that extend Tickwheel's and refer to them."""

from django.contrib.contenttypes.fields import GenericForeignKey
from django.db import models

from django_tickwheel.models import Calendar, PeriodicTask, TaskRun


class Team(models.Model):
    watched = models.ManyToManyField(PeriodicTask, related_name="watchers")

    def __str__(self):
        return f"team {self.pk}"


class TeamTask(PeriodicTask):
    team = models.ForeignKey(Team, models.CASCADE)
    credits = models.IntegerField(default=0)


class TaskProxy(PeriodicTask):
    class Meta:
        proxy = True


class TeamCalendar(Calendar):
    team = models.ForeignKey(Team, models.CASCADE)


class CalendarProxy(Calendar):
    class Meta:
        proxy = True


class Invoice(models.Model):
    task = models.OneToOneField(PeriodicTask, models.CASCADE)
    run = models.ForeignKey(TaskRun, models.DO_NOTHING, null=True)
    calendar = models.ForeignKey(Calendar, models.PROTECT, null=True)
    content_type = models.ForeignKey("contenttypes.ContentType", models.CASCADE, null=True)
    object_id = models.CharField(max_length=20, blank=True)
    subject = GenericForeignKey()

    def __str__(self):
        return f"invoice {self.pk}"

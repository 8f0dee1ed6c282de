from django.db import models

from django_tickwheel.models.fields import InstantField, KeyField


class Submission(models.Model):
    """An admin form that has been acted on, so that sending it again does nothing. It is kept for a day."""

    token = KeyField(max_length=64, primary_key=True)
    created_at = InstantField(db_index=True)
    redirect = models.TextField(blank=True)  # A repeat is sent where the first answer led.

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.token

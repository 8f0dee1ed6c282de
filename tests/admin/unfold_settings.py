"""The suite's settings with django-unfold. Any of the admin's tests can be run with `--ds` and these."""

from tests.settings import *  # noqa: F403
from tests.settings import INSTALLED_APPS

INSTALLED_APPS = ["unfold", *INSTALLED_APPS]

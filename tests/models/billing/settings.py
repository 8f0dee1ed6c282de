from tests.settings import *  # noqa: F403
from tests.settings import INSTALLED_APPS

# It comes first, so a dump has its rows before the tasks that they refer to.
INSTALLED_APPS = ["tests.models.billing", *INSTALLED_APPS]

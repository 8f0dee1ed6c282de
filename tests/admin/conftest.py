import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from django_tickwheel.conf import get_config
from tests.admin.browsing import Staff


@pytest.fixture
def rig(db_rig):
    return db_rig


@pytest.fixture
def queues(rig, settings):
    declared = {"payments": {"limit": 2}, "mail": {"rate": "1/m"}}
    settings.TICKWHEEL = {**getattr(settings, "TICKWHEEL", {}), "QUEUES": declared}
    rig.configure(queues=get_config().queues)


@pytest.fixture
def staff(rig, admin_client):
    """A superuser called admin."""
    return Staff(admin_client)


@pytest.fixture
def staff_with(rig):
    def log_in(*codenames):
        user = User.objects.create(username=f"user-{User.objects.count()}", is_staff=True)
        user.user_permissions.set(Permission.objects.filter(codename__in=codenames))
        client = Client()
        client.force_login(user)
        return Staff(client)

    return log_in

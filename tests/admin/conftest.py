import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client

from tests.admin.browsing import Staff


@pytest.fixture
def rig(db_rig):
    return db_rig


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

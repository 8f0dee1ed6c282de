import pytest
from django.contrib import admin
from django.urls import path

from django_tickwheel.admin import register_on
from django_tickwheel.models import Node
from tests.shop.tasks import work


class Themed(admin.ModelAdmin):
    def get_changelist_instance(self, request):
        request.themed = True
        return super().get_changelist_instance(request)


site = admin.AdminSite("ops")
register_on(site)
register_on(site, Themed)
site.unregister(Node)
urlpatterns = [path("ops/", site.urls), path("admin/", admin.site.urls)]


@pytest.mark.urls(__name__)
def test_every_link_stays_on_a_custom_site(rig, admin_client):
    task = rig.scheduler.add("job", work, interval="1h").id
    run = rig.scheduler.run_now("job").id
    rig.start_node()
    rig.advance("1s")
    pages = [admin_client.post(f"/ops/tickwheel/periodictask/{task}/run/", follow=True)]
    assert pages[0].wsgi_request.themed
    for page in (
        "cluster/",
        "taskrun/",
        f"taskrun/{run}/change/",
        "periodictask/add/",
        f"periodictask/{task}/",
    ):
        pages.append(admin_client.get(f"/ops/tickwheel/{page}"))
    for page in pages:
        assert page.status_code == 200
        assert '"/admin/' not in page.text
    assert site.check(None) == []

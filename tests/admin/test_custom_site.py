import pytest
from django.contrib import admin
from django.core.exceptions import ImproperlyConfigured
from django.db.models import Count
from django.urls import path

from django_tickwheel.admin import PeriodicTaskAdmin, register_on
from django_tickwheel.models import Node, PeriodicTask
from tests.admin.browsing import Staff
from tests.shop.tasks import work


class Themed(admin.ModelAdmin):
    def get_changelist_instance(self, request):
        request.themed = True
        return super().get_changelist_instance(request)


class CountingTaskAdmin(PeriodicTaskAdmin):
    list_display = ["run_count", *PeriodicTaskAdmin.list_display]

    def get_queryset(self, request):
        return super().get_queryset(request).annotate(run_total=Count("runs"))

    def has_operate_permission(self, request, obj=None):
        return obj is None or obj.run_total > 0

    @admin.display(ordering="run_total")
    def run_count(self, task):
        return f"{task.run_total} so far"


counting_site = admin.AdminSite("counting")
register_on(counting_site)
counting_site.unregister(PeriodicTask)
counting_site.register(PeriodicTask, CountingTaskAdmin)
site = admin.AdminSite("ops")
register_on(site)
register_on(site, Themed)
site.unregister(Node)
urlpatterns = [
    path("ops/", site.urls),
    path("counting/", counting_site.urls),
    path("admin/", admin.site.urls),
]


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


@pytest.mark.urls(__name__)
def test_an_annotation_serves_a_column_a_sort_and_a_permission(rig, admin_client):
    ids = [rig.scheduler.add(key, work, interval="1h").id for key in "ab"]
    run = rig.scheduler.run_now("b").id
    root = "/counting/tickwheel/"
    page = admin_client.get(f"{root}periodictask/", {"o": "-1"})
    rows = [(task.key, task.may_operate) for task in page.context["cl"].result_list]
    assert rows == [("b", True), ("a", False)]
    assert "1 so far" in page.text
    for other in ("cluster/", "cluster/timeline/", f"periodictask/{ids[1]}/", f"taskrun/{run}/change/"):
        assert admin_client.get(root + other).status_code == 200
    edit = admin_client.get(f"{root}periodictask/{ids[1]}/change/")
    assert Staff(admin_client).submit(edit, name="Renamed").status_code == 302
    admin_client.post(f"{root}periodictask/", {"action": "pause_selected", "_selected_action": ids})
    assert [rig.scheduler.get(key).state for key in "ab"] == ["active", "paused"]


def test_editing_in_the_task_list_is_refused():
    with pytest.raises(ImproperlyConfigured, match="list_editable"):
        admin.AdminSite("editing").register(PeriodicTask, PeriodicTaskAdmin, list_editable=["critical"])

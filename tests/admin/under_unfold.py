"""test_unfold.py runs this in a process of its own, as the admin's classes are chosen once, on import."""

from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command

from django_tickwheel.models import AuditEntry, Calendar, Node, PeriodicTask, TaskRun
from tests.admin.browsing import WORK, errors_of, stored, text_of


def test_every_page_and_form(rig, staff):
    call_command("check")
    assert errors_of(staff.add_task(interval="never")).keys() == {"interval"}
    assert errors_of(staff.add_task()) == {}
    assert errors_of(staff.submit(staff.edit_page(), name="Tidy up")) == {}
    task = f"periodictask/{stored().pk}/"
    assert errors_of(staff.submit(staff.get("periodictask/add/", copy=stored().pk), key="twin")) == {}
    assert stored("twin").name == "Tidy up (copy)"
    upload = SimpleUploadedFile("days.txt", b"2027-05-07")
    assert errors_of(staff.submit(staff.get("calendar/add/"), name="closed", file=upload)) == {}
    calendar = Calendar.objects.get(dates="2027-05-07")
    assert staff.submit(staff.get("periodictask/run-once/", function=WORK)).status_code == 302
    staff.post(f"{task}run/")
    rig.start_node()
    rig.advance("1s")
    assert TaskRun.objects.filter(status="succeeded").count() == 2
    staff.post("cluster/hold/", note="Moving house")

    lists = [f"{model}/" for model in ("periodictask", "taskrun", "node", "auditentry", "calendar")]
    for path in [
        *(
            "",
            "cluster/",
            "cluster/timeline/",
            "periodictask/add/",
            "periodictask/run-once/",
            "calendar/add/",
        ),
        *lists,
        *(task + part for part in ("", "change/", "backfill/", "delete/", "history/")),
        *(f"calendar/{calendar.pk}/{part}/" for part in ("change", "delete", "history")),
        *(f"taskrun/{run.pk}/change/" for run in TaskRun.objects.all()),
        f"node/{Node.objects.get().pk}/change/",
        f"auditentry/{AuditEntry.objects.first().pk}/change/",
    ]:
        page = staff.get(path)
        assert page.status_code == 200, path
        for part in ("unfold/css/styles.css", "tickwheel/unfold.css", "Moving house"):
            assert part in page.text, path
    for path in lists:
        assert "Nothing matches." in staff.read(path, q="no such thing")
        assert staff.get(path).context["cl"].search_help_text  # unfold's own hint is only in English.
    assert "Run now Pause… Backfill Edit Copy Delete" in staff.read(task).replace(
        "Why? (optional) Pause ", ""
    )

    staff.act("pause_selected", [stored().pk])
    assert stored().state == "paused"
    assert "Delete 1 task?" in text_of(staff.act("delete_selected", [stored().pk]))
    staff.act("delete_selected", [stored().pk], post="yes")
    staff.post(f"periodictask/{stored('twin').pk}/delete/", post="yes")
    assert not PeriodicTask.objects.filter(key__in=["job", "twin"])
    assert "Moving house" in text_of(staff.act("delete_selected", [calendar.pk], model="calendar"))

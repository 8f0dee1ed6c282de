from django.core.files.uploadedfile import SimpleUploadedFile
from django.db.models import QuerySet

from django_tickwheel.models import AuditEntry, Calendar
from tests.admin.browsing import errors_of, text_of
from tests.shop.tasks import work


def test_editing_a_calendar_reschedules_its_tasks(rig, staff):
    page = staff.get("calendar/add/")
    assert list(errors_of(staff.submit(page, name="Freeze", dates="tomorrow"))) == ["dates"]
    assert errors_of(staff.submit(page, name="Freeze", holidays="de", dates="03-02")) == {}
    assert "exists already" in errors_of(staff.submit(page, name="FREEZE"))["name"]
    assert (
        rig.scheduler.add("job", work, cron="0 9 * * *", timezone="UTC", exclude=["freeze"]).next_run_at.day
        == 3
    )

    page = staff.get(f"calendar/{Calendar.objects.get().pk}/change/")
    assert "Tue 2027-03-02 Fri 2027-03-26 Mon 2027-03-29" in text_of(page)
    assert "Sat 2027-12-25 \N{EN DASH} Sun 2027-12-26" in text_of(page)
    assert "Excluded by: job" in text_of(page)
    assert errors_of(staff.submit(page, windows="03-03..03-09")) == {}
    assert rig.scheduler.get("job").next_run_at.day == 10
    assert AuditEntry.objects.filter(action="calendar", actor="admin", source="admin").count() == 2


def test_a_calendar_in_use_is_neither_renamed_nor_deleted(rig, staff):
    rig.scheduler.set_calendar("freeze", dates="12-24")
    rig.scheduler.add("job", work, interval="1h", exclude=["freeze"])
    pk = Calendar.objects.get().pk
    refused = staff.submit(staff.get(f"calendar/{pk}/change/"), name="other")
    assert "job" in errors_of(refused)["name"]
    assert "Excluded by: job" in text_of(refused)
    assert refused.context["subtitle"] == "freeze"
    assert "Task: job" in text_of(staff.post(f"calendar/{pk}/delete/", post="yes"))
    assert Calendar.objects.get().name == "freeze"

    rig.scheduler.remove("job")
    staff.act("delete_selected", [pk], "calendar", post="yes")
    assert not Calendar.objects.exists()


def test_a_declared_calendar_is_read_only(rig, staff):
    rig.scheduler.set_calendar("freeze", dates="12-24")
    QuerySet(Calendar).update(declared_in="shop/tasks.py:4")
    path = f"calendar/{Calendar.objects.get().pk}/change/"
    assert "shop/tasks.py:4" in staff.read(path)
    assert staff.post(path, name="freeze").status_code == 403


def test_an_ics_file_adds_its_days_and_outlasts_a_fault_elsewhere(staff):
    event = "BEGIN:VEVENT\r\nUID:1\r\nDTSTART;VALUE=DATE:20270507\r\nSUMMARY:Outing\r\nEND:VEVENT"
    text = f"BEGIN:VCALENDAR\r\nVERSION:2.0\r\n{event}\r\nEND:VCALENDAR\r\n"
    page = staff.get("calendar/add/")
    assert 'enctype="multipart/form-data"' in page.text
    refused = staff.submit(page, name="off", file=SimpleUploadedFile("a.ics", b"\xff\xfe\0"), windows="x")
    assert set(errors_of(refused)) == {"file", "windows"}

    upload = SimpleUploadedFile("a.ics", text.encode())
    refused = staff.submit(page, name="off", dates="12-24", holidays="Narnia", file=upload)
    assert list(errors_of(refused)) == ["holidays"]
    assert errors_of(staff.submit(refused, holidays="")) == {}
    assert Calendar.objects.get().dates.split() == ["12-24", "2027-05-07"]


def test_the_form_has_room_for_a_calendars_lines(rig, staff):
    rig.scheduler.set_calendar("closed", dates=[f"12-{day}" for day in range(20, 30)])
    assert 'rows="11"' in staff.get(f"calendar/{Calendar.objects.get().pk}/change/").text

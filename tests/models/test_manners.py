"""Tasks and calendars behave as other models do."""

import pytest
from asgiref.sync import async_to_sync
from django.db import DatabaseError, IntegrityError
from django.db.models import F, Value
from django.db.models.functions import Concat
from django.db.models.signals import pre_save

from django_tickwheel import InvalidTask
from django_tickwheel.models import Calendar, PeriodicTask
from tests.models.helpers import HOURLY, at, signals_of
from tests.shop.tasks import work

tasks = PeriodicTask.objects.db_manager("default")
calendars = Calendar.objects.db_manager("default")
each_model = pytest.mark.parametrize(
    ("model", "fields"), [(PeriodicTask, {"key": "one", **HOURLY}), (Calendar, {"name": "one"})]
)


@each_model
def test_signals(db_rig, model, fields):
    with signals_of(model) as sent:
        row = model.objects.create(**fields)
        pk = row.pk
        row.save(update_fields=["name"])
        row.save(update_fields=[])
        assert row.delete() == (1, {model._meta.label: 1})
    assert [(name, d["pk"], d.get("created"), d.get("update_fields")) for name, d in sent] == [
        ("pre_save", None, None, None),
        ("post_save", pk, True, None),
        ("pre_save", pk, None, {"name"}),
        ("post_save", pk, False, {"name"}),
        ("pre_delete", pk, None, None),
        ("post_delete", pk, None, None),
    ]
    assert all(details["instance"] is row and details["using"] == "default" for _, details in sent)
    assert sent[-1][1]["origin"] is row and row.pk is None
    model.objects.create(**fields)
    with signals_of(model) as sent:
        (rows := model.objects.all()).delete()
    assert [details["origin"] is rows for _, details in sent] == [True, True]


@each_model
def test_forced_saves_and_natural_keys(db_rig, model, fields):
    with pytest.raises(ValueError):
        model(**fields).save(force_update=True)
    with pytest.raises(DatabaseError):
        model(pk=9000, **fields).save(force_update=True)
    async_to_sync((row := model(pk=9000, **fields)).asave)()
    with pytest.raises(IntegrityError):
        row.save(force_insert=True)
    with pytest.raises(ValueError, match="nonsense"):
        row.save(update_fields=["nonsense"])
    assert row.natural_key() == ("one",)
    assert model.objects.db_manager("default").get_by_natural_key(" one ").pk == 9000
    async_to_sync(row.adelete)()
    with pytest.raises(ValueError):
        row.delete()


def test_a_receiver_sees_the_old_row_and_what_it_sets_is_scheduled(db_rig):
    task, seen = tasks.create(key="task", **HOURLY), []

    def slow_down(instance, **details):
        seen.append(tasks.get().retries)
        instance.trigger_config = "5h"

    pre_save.connect(slow_down, PeriodicTask)
    task.retries = F("retries") + 2
    task.save()
    assert (seen, task.retries, tasks.get().next_run_at) == ([0], 2, at("5h"))


def test_get_or_create_does_not_call_the_function(db_rig, calls):
    fields = HOURLY | {"function": work}
    assert tasks.get_or_create(key="a", defaults=fields)[1]
    assert not tasks.get_or_create(key="a", **fields)[1]
    assert not tasks.update_or_create(key="a", defaults=fields)[1]
    assert tasks.update_or_create(key="b", create_defaults=fields | {"function": lambda: work})[1]
    assert not calls


def test_calendars_in_bulk(db_rig):
    closed, _ = calendars.bulk_create([Calendar(name="Closed"), Calendar(name="spare")])
    calendars.bulk_create([Calendar(name="CLOSED")], ignore_conflicts=True)
    db_rig.scheduler.add("task", work, interval="1d", timezone="UTC", exclude=["closed"])
    assert calendars.filter(name="closed").update(dates="2027-03-02") == 1
    assert tasks.get().next_run_at == at("2d")
    closed.windows = "2027-12-15..2027-12-20"
    closed.save(update_fields=["windows"])
    assert tasks.get().next_run_at == at("2d")
    closed.dates = ""
    calendars.bulk_update([closed], ["dates"])
    assert tasks.get().next_run_at == at("1d")
    calendars.filter(name="spare").update(name=Concat("name", Value(" One")))
    with pytest.raises(InvalidTask):
        calendars.update(dates="soon")
    assert sorted(calendars.values_list("name", flat=True)) == ["closed", "spare one"]

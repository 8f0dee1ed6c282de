from email import message_from_bytes, policy

import django
import pytest

from django_tickwheel.monitoring import mail
from tests.shop.tasks import failing, work


@pytest.fixture(autouse=True)
def admins(settings):
    settings.ADMINS = ["ops@example.com"] if django.VERSION >= (6,) else [("Ops", "ops@example.com")]
    mail.connect()


def subjects(outbox):
    return [message.subject.removeprefix("[Django] ") for message in outbox]


def test_an_incident_is_mailed_once_and_so_is_its_end(rig, mailoutbox):
    rig.scheduler.add("billing", work, interval="1m", critical=True)
    failing.add("billing")
    rig.start_node()
    rig.advance("2m")
    assert not mailoutbox
    rig.advance("3m")
    (alert,) = mailoutbox
    assert alert.to == ["ops@example.com"]
    assert "Failures in a row: 3" in alert.body
    assert "Traceback" in alert.body
    assert "ValueError: It broke." in alert.body
    failing.clear()
    rig.advance("2m")
    assert subjects(mailoutbox) == ["Task billing is failing", "Task billing has recovered"]


@pytest.mark.parametrize("critical", [True, False])
def test_only_critical_tasks_are_mailed_about(rig, mailoutbox, events, critical):
    rig.scheduler.add("billing", work, interval="1m", critical=critical)
    node = rig.start_node()
    node.parts.remove("dispatcher")
    rig.clock.advance(180_000_000)
    rig.advance(0)
    node.parts.append("dispatcher")
    rig.advance("1s")
    assert {"task_overdue", "task_recovered"} <= {name for name, _ in events}
    assert subjects(mailoutbox) == ["Task billing is overdue", "Task billing has recovered"] * critical


@pytest.mark.parametrize(
    ("key", "shown"),
    [
        ("Büro 100%s {x} <b>", "Büro 100%s {x} <b>"),
        ("a\u2028Bcc: b@example.com", "a Bcc: b@example.com"),
        ("=?utf-8?q?a=0ABcc:_b@example.com?=", "= ?utf-8?q?a=0ABcc:_b@example.com?="),
    ],
)
def test_a_key_stays_text_in_the_subject(db_rig, mailoutbox, key, shown):
    db_rig.scheduler.add(key, work, kwargs={"fail": True}, at=db_rig.now, critical=True)
    db_rig.start_node()
    db_rig.advance("1s")
    received = message_from_bytes(mailoutbox[0].message().as_bytes(), policy=policy.default)
    assert received["Subject"].strip() == f"[Django] Task {shown} is failing"
    assert "Bcc" not in received
    assert f"Task: {key}" in mailoutbox[0].body


def test_mail_that_cannot_be_sent_is_logged_and_stops_nothing(rig, settings, caplog):
    settings.ADMINS, rig.expects_errors = [7], True
    rig.scheduler.add("billing", work, kwargs={"fail": True}, interval="1m", critical=True, alert_after=1)
    rig.start_node()
    rig.advance("2m")
    assert "The alert about task billing could not be mailed." in caplog.messages
    assert len(rig.runs("billing")) == 2

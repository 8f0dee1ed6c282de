import re
from datetime import timedelta
from email import message_from_bytes, policy
from threading import Condition, Thread, current_thread
from types import SimpleNamespace

import django
import pytest
from django.core.mail.backends.locmem import EmailBackend

from django_tickwheel import scheduler
from django_tickwheel.instants import as_project_time
from django_tickwheel.models import Alert, Cluster, PeriodicTask
from django_tickwheel.monitoring.health import check_health
from django_tickwheel.testing import Simulation
from tests.shop.tasks import failing, work
from tests.support.rig import after


@pytest.fixture(autouse=True)
def admins(settings):
    settings.ADMINS = ["ops@example.com"] if django.VERSION >= (6,) else [("Ops", "ops@example.com")]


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


@pytest.mark.parametrize("trigger", ["at", "interval"])
def test_a_one_off_that_is_reset_and_fails_again_is_a_new_incident(rig, mailoutbox, trigger):
    rig.scheduler.add("billing", work, at=rig.now, critical=True)
    failing.add("billing")
    rig.start_node()
    rig.advance("1s")
    rig.scheduler.reset("billing", work, critical=True, **{trigger: after("1m") if trigger == "at" else "1m"})
    assert rig.scheduler.get("billing").alerting
    rig.advance("4m")
    rig.scheduler.run_now("billing")  # Another try with no new time belongs to the same incident.
    rig.advance("1s")
    assert subjects(mailoutbox) == ["Task billing is failing"] * 2
    failing.clear()
    rig.scheduler.reset("billing", work, at=after("5m"), critical=True)
    rig.advance("1m")
    assert subjects(mailoutbox)[2:] == ["Task billing has recovered"]
    assert not rig.scheduler.get("billing").alerting


def test_a_one_off_whose_next_run_is_moved_is_a_new_incident(db_rig, mailoutbox):
    db_rig.scheduler.add("billing", work, kwargs={"fail": True}, at=db_rig.now, critical=True)
    db_rig.start_node()
    db_rig.advance("1s")
    PeriodicTask.objects.update(next_run_at=as_project_time(after("1m")))
    db_rig.advance("2m")
    assert subjects(mailoutbox) == ["Task billing is failing"] * 2


def test_a_one_off_that_is_reset_while_it_fails_has_an_incident_for_each_time(rig, mailoutbox):
    options = {"kwargs": {"fail": True, "seconds": 5}, "critical": True}
    rig.scheduler.add("billing", work, at=rig.now, **options)
    rig.start_node()
    rig.advance("1s")
    rig.scheduler.reset("billing", work, at=after("1m"), **options)
    rig.advance("2m")
    assert subjects(mailoutbox) == ["Task billing is failing"] * 2


def test_a_one_off_that_is_reset_can_be_overdue_again(rig, mailoutbox):
    node = rig.start_node()
    for _ in range(2):
        rig.scheduler.reset("billing", work, kwargs={"fail": True}, at=rig.now, critical=True)
        node.parts.remove("dispatcher")
        rig.advance("80s")
        node.parts.append("dispatcher")
        rig.advance("10s")
    assert subjects(mailoutbox) == ["Task billing is overdue", "Task billing is failing"] * 2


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


@pytest.fixture
def mail_server(monkeypatch):
    """While `down` is set, the mail backend raises as the SMTP one would."""
    server, send = SimpleNamespace(down=True), EmailBackend.send_messages

    def send_unless_down(backend, messages):
        if server.down:
            raise ConnectionRefusedError("The mail server is down.")
        return send(backend, messages)

    monkeypatch.setattr(EmailBackend, "send_messages", send_unless_down)
    return server


def test_an_alert_outlives_a_mail_outage_and_a_restart(rig, mailoutbox, mail_server, caplog):
    rig.expects_errors = True
    rig.scheduler.add("billing", work, kwargs={"fail": True}, at=rig.now, critical=True)
    node = rig.start_node()
    rig.advance("1m")
    assert "Alerts cannot be mailed, and are kept: The mail server is down." in caplog.messages
    rig.stop(node)
    mail_server.down = False
    rig.start_node()
    rig.advance("1m")
    assert subjects(mailoutbox) == ["Task billing is failing"]


def test_health_names_alerts_that_cannot_be_mailed(db_rig, mailoutbox, mail_server):
    db_rig.expects_errors = True
    db_rig.scheduler.add("billing", work, kwargs={"fail": True}, at=db_rig.now, critical=True)
    db_rig.start_node()
    db_rig.advance("1s")
    db_rig.advance("11m")
    assert check_health().problems == ["Alerts have waited 661 s to be mailed. See a node's log."]
    mail_server.down = False
    db_rig.advance("6m")
    assert (check_health().problems, len(mailoutbox)) == ([], 1)


def test_a_silent_mail_server_holds_up_alerts_only_for_a_while(rig, mailoutbox):
    rig.scheduler.add("billing", work, kwargs={"fail": True}, at=rig.now, critical=True)
    events = rig.start_node().engine.events
    events.deliver = lambda channel, work: channel == "mail" or work()  # That thread never answers.
    rig.advance("1s")
    assert not mailoutbox
    rig.advance("61s")
    rig.advance("20s")
    assert subjects(mailoutbox) == ["Task billing is failing"]


def test_a_storm_is_a_few_digests_that_name_each_task_once(db_rig, mailoutbox):
    keys = [f"task-{number:03}" for number in range(300)]
    db_rig.scheduler.add_many(
        {"key": key, "function": work, "kwargs": {"fail": True}, "critical": True, "at": after(f"{i // 10}s")}
        for i, key in enumerate(keys)
    )
    db_rig.start_node()
    db_rig.start_node()
    db_rig.advance("40s")
    assert 2 <= len(mailoutbox) <= 4
    assert subjects(mailoutbox)[0] == "Task alerts: 10 failing, 0 overdue, 0 recovered"
    assert sorted(re.findall(r"Task (\S+) is failing", "".join(mail.body for mail in mailoutbox))) == keys


@pytest.mark.parametrize(
    ("options", "address"),
    [
        ({"TICKWHEEL": {"SITE_URL": "ops.example.com"}}, "https://ops.example.com"),
        ({"CSRF_TRUSTED_ORIGINS": ["https://*.example.com", "http://shop:81"]}, "http://shop:81"),
        ({"ALLOWED_HOSTS": ["localhost", ".example.org"]}, "https://example.org"),
        ({"ALLOWED_HOSTS": ["*"]}, ""),
        ({"ALLOWED_HOSTS": ["[::1]", ".localhost", "example.org"]}, "https://example.org"),
        ({"ALLOWED_HOSTS": ["example.org"], "FORCE_SCRIPT_NAME": "/shop/"}, "https://example.org/shop"),
        ({"TICKWHEEL": {"SITE_URL": "example.org/shop/"}}, "https://example.org/shop"),
        (
            {"TICKWHEEL": {"SITE_URL": "example.org/shop"}, "FORCE_SCRIPT_NAME": "/shop"},
            "https://example.org/shop",
        ),
    ],
)
def test_a_mail_links_to_the_run(db_rig, mailoutbox, settings, options, address):
    for name, value in options.items():
        setattr(settings, name, value)
    run = db_rig.scheduler.enqueue(work, kwargs={"fail": True}, critical=True)
    db_rig.start_node()
    db_rig.advance("1s")
    assert f"{address}/admin/tickwheel/taskrun/{run.id}/change/" in mailoutbox[0].body.splitlines()


def test_a_simulation_sends_the_mail(db, mailoutbox):
    with Simulation(raise_exceptions=False) as simulation:
        scheduler.add("billing", work, kwargs={"fail": True}, cron="0 3 * * *", critical=True)
        simulation.advance("1d")
    assert subjects(mailoutbox) == ["Task billing is failing"]


def test_a_thread_that_was_given_up_on_does_not_repeat_its_successors_mails(rig, mailoutbox):
    rig.scheduler.add("billing", work, kwargs={"fail": True}, at=rig.now, critical=True)
    events, stalled = rig.start_node().engine.events, []
    events.deliver = lambda channel, work: stalled.append(work) if channel == "mail" else work()
    for span in ("1s", "61s", "20s"):
        rig.advance(span)
    stalled.pop()()
    assert subjects(mailoutbox) == ["Task billing is failing"]


def test_a_node_whose_database_was_replaced_does_not_mail_the_originals_alerts(db_rig, mailoutbox):
    db_rig.configure(environment="staging")
    db_rig.start_node()
    Cluster.objects.update(environment="production")
    Alert.objects.create(created_at=db_rig.now, kind="task_critical", task_key="billing", unsent=True)
    db_rig.advance("6s")
    assert not mailoutbox
    assert "belongs to the environment 'production'" in check_health().notes[0]


@pytest.mark.parametrize(("seconds", "mails"), [(65, 1), (127, 2)])
def test_a_mail_that_a_slow_server_takes_counts_as_sent(rig, mailoutbox, monkeypatch, seconds, mails):
    """A connection that falls back from IPv6 takes 127 s."""
    rig.expects_errors = True
    rig.scheduler.add("billing", work, kwargs={"fail": True}, at=rig.now, critical=True)
    send, threads, clock = EmailBackend.send_messages, [], Condition()

    def send_slowly(backend, messages):
        end = rig.now + timedelta(seconds=seconds)
        with clock:
            threads.append((end, current_thread()))
            clock.notify_all()
            clock.wait_for(lambda: rig.now >= end, timeout=10)
        return send(backend, messages)

    def deliver(channel, work):
        if not channel.startswith("mail"):
            return work()
        with clock:
            Thread(target=work).start()
            return clock.wait(10)

    monkeypatch.setattr(EmailBackend, "send_messages", send_slowly)
    rig.start_node().engine.events.deliver = deliver
    for _ in range(100):
        rig.advance("4s")
        with clock:
            clock.notify_all()
        for end, thread in threads:
            thread.join(10 if rig.now >= end else 0)
    assert (len(threads), len(mailoutbox)) == (mails, mails)

"""A storm of alerts, a mail outage and a deploy, with real nodes and a real socket."""

import email
import re
import socketserver
import threading
from contextlib import contextmanager

import pytest

from tests.support.servers import HOST, free_port
from tests.support.site import Site
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

TASKS = """
import time

from django_tickwheel import register


@register(critical=True)
def charge(hang: bool = False):
    time.sleep(60 * hang)
    raise ValueError("Declined")
"""
ADD = """
from django_tickwheel import scheduler

specs = [{"key": f"charge-{n}", "function": "shop.tasks.charge", "at": "2020-01-01"} for n in range(%d)]
scheduler.add_many(specs)
"""


class Smtp(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            if line.upper().startswith(b"DATA"):
                self.wfile.write(b"354 go on\r\n")
                self.server.mails.append(
                    email.message_from_bytes(b"".join(iter(self.rfile.readline, b".\r\n")))
                )
            self.wfile.write(b"221 bye\r\n" if line.upper().startswith(b"QUIT") else b"250 ok\r\n")


@contextmanager
def mail_server(port):
    with socketserver.ThreadingTCPServer((HOST, port), Smtp) as server:
        server.mails = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.mails
        server.shutdown()


def test_no_alert_is_lost_to_a_storm_an_outage_or_a_deploy(count=500):
    port = free_port()
    settings = f"""
        import django
        ADMINS = ["ops@example.com"] if django.VERSION >= (6,) else [("Ops", "ops@example.com")]
        globals().pop("MAILERS", None)
        EMAIL_HOST, EMAIL_PORT = {HOST!r}, {port}
        LOGGING_CONFIG = None
        TICKWHEEL = {{"SHUTDOWN_GRACE": 0}}
    """
    with Site(TASKS, settings=settings) as site:
        site.python(ADD % count)
        node = site.start_node()
        node.wait_for("Alerts cannot be mailed, and are kept")
        wait_until(lambda: site.sql("SELECT count(*) FROM tickwheel_alert") == [(count,)], 90)
        assert node.stop() == 0
        with mail_server(port) as mails:
            site.manage(
                "tickwheel", "add", "cut-off", "shop.tasks.charge", "--kwarg=hang=yes", "--cron=@daily"
            )
            site.manage("tickwheel", "run", "cut-off")
            node = site.start_node()
            wait_until(
                lambda: mails and site.sql("SELECT 1 FROM tickwheel_taskrun WHERE status = 'running'"), 30
            )
            wait_until(lambda: site.sql("SELECT 1 FROM tickwheel_node WHERE running > 0"), 30)
            assert node.stop() == 0
        text = "".join(mail.get_payload(decode=True).decode() for mail in mails)
        assert sorted(re.findall(r"Task charge-(\d+) is failing", text), key=int) == list(
            map(str, range(count))
        )
        assert [mail["Subject"] for mail in mails[1:]] == ["[Django] Task cut-off is failing"]

"""The recipes of the page on alerts, as printed there."""

import re
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from django.core.cache import cache

from django_tickwheel import signals
from tests.shop.tasks import failing, work

PAGE = Path(__file__).parents[2] / "docs/how-to/alerts.md"


@pytest.fixture(autouse=True)
def recipes():
    text, names = PAGE.read_text().partition("## Keep failure state")[2], {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), names)
    yield names
    for receiver in filter(callable, names.values()):
        signals.run_failed.disconnect(receiver)
        signals.run_succeeded.disconnect(receiver)
    cache.clear()


@pytest.fixture
def switch(settings):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.pings.append(self.path)
            self.send_response(server.answer)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.pings, server.answer = [], 200
        settings.PING_URLS = {"billing": f"http://127.0.0.1:{server.server_port}/4f1c"}
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.filterwarnings("error::django.core.cache.CacheKeyWarning")
def test_failure_state_lasts_five_minutes_or_until_a_success(rig, recipes, monkeypatch):
    entry = recipes["failure_key"]("night billing")
    rig.scheduler.add("night billing", work, interval="1m")
    failing.add("night billing")
    rig.start_node()
    rig.advance("2m")
    assert cache.get(entry)["failures"] == 2
    assert "It broke." in cache.get(entry)["error"]
    failing.clear()
    rig.advance("1m")
    assert cache.get(entry) is None
    failing.add("night billing")
    before = time.time()
    rig.advance("1m")
    for moment, kept in [(before + 299, True), (time.time() + 301, False)]:
        monkeypatch.setattr(time, "time", lambda moment=moment: moment)
        assert cache.has_key(entry) is kept


def test_the_switch_hears_of_each_final_outcome(rig, switch):
    rig.scheduler.add("billing", work, interval="1m", retries=1)
    rig.scheduler.add("other", work, interval="1m")
    rig.start_node()
    rig.advance("90s")
    failing.add("billing")
    rig.advance("1m")
    assert switch.pings == ["/4f1c", "/4f1c/fail"]


def test_a_broken_switch_harms_no_run(rig, switch, caplog):
    switch.answer = 503
    rig.scheduler.add("billing", work, interval="1m")
    rig.start_node()
    rig.advance("2m")
    assert len(rig.runs("billing", "succeeded")) == len(switch.pings) == 2
    assert "HTTP Error 503" in caplog.text

"""Using the admin as a browser without JavaScript would."""

import html
import re
from html.parser import HTMLParser

from django.db.models import QuerySet

from django_tickwheel.models import PeriodicTask

ROOT = "/admin/tickwheel/"
WORK = "tests.shop.tasks.work"


class Inputs(HTMLParser):
    """What a browser would send for a page's inputs."""

    def __init__(self, page):
        super().__init__()
        self.values, self.select, self.textarea = {}, None, None
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        name, kind = attributes.get("name"), attributes.get("type")
        if tag == "select":
            self.select = name
        elif tag == "option" and self.select and ("selected" in attributes or self.select not in self.values):
            self.values[self.select] = [attributes["value"]]
        elif tag == "textarea":
            self.textarea, self.values[name] = name, [""]
        elif tag == "input" and name and kind != "submit":
            ticks = kind in ("checkbox", "radio")
            if not ticks or "checked" in attributes:
                self.values.setdefault(name, []).append(attributes.get("value", "on" if ticks else ""))

    def handle_data(self, data):
        if self.textarea:
            self.values[self.textarea] = [data.removeprefix("\n").replace("\n", "\r\n")]

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self.select = self.textarea = None


class Staff:
    def __init__(self, client):
        self.client = client

    def get(self, path, **query):
        return self.client.get(ROOT + path, query)

    def post(self, path, **data):
        return self.client.post(ROOT + path, data)

    def read(self, path, **query):
        response = self.get(path, **query)
        assert response.status_code == 200
        return text_of(response)

    def submit(self, page, **typed):
        """Send back the form of a page that was fetched earlier. None clears a checkbox."""
        values = Inputs(page.text).values | typed
        return self.client.post(
            page.wsgi_request.get_full_path(), {k: v for k, v in values.items() if v is not None}
        )

    def start_task(self, function=WORK):
        return self.submit(self.get("periodictask/add/"), function=function, _draft="")

    def add_task(self, function=WORK, **typed):
        return self.submit(self.start_task(function), **{"key": "job", "interval": "1h"} | typed)

    def edit_page(self, key="job"):
        return self.get(f"periodictask/{stored(key).pk}/change/")

    def press(self, page, path, **data):
        """Send a form of that page, with the page's token."""
        token = Inputs(page.text).values["csrfmiddlewaretoken"][0]
        return self.client.post(ROOT + path, {"csrfmiddlewaretoken": token, **data}, follow=True)

    def listed(self, model="taskrun", **query):
        return [row.pk for row in self.get(f"{model}/", **query).context["cl"].result_list]

    def act(self, action, ids, model="periodictask", **data):
        return self.client.post(
            f"{ROOT}{model}/", {"action": action, "_selected_action": list(ids), **data}, follow=True
        )


def text_of(response):
    return " ".join(
        html.unescape(re.sub("<[^>]*>", " ", re.sub("</?(wbr|code)>", "", response.text))).split()
    )


def errors_of(response):
    if response.status_code == 302:
        return {}
    return {name: " ".join(faults) for name, faults in response.context["adminform"].form.errors.items()}


def stored(key="job"):
    return PeriodicTask.objects.get(key=key)


def overwrite(key, **columns):
    """Past the scheduler, for states that only a deploy or damage brings about."""
    QuerySet(PeriodicTask).filter(key=key).update(**columns)

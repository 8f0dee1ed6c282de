"""A project whose tasks are the examples of four how-tos, with stand-ins for the reader's own code."""

import re
from pathlib import Path

HOW_TOS = Path(__file__).parents[2] / "docs/how-to"

SETTINGS = """
import os

DEBUG = False
TICKWHEEL = {"QUEUES": {"payments": {"limit": 5}, "mail": {"rate": "10/s"}}}
exec(os.environ.get("MORE_SETTINGS", ""))
"""

# No constraint keeps a statement from being written twice.
MODELS = """
from django.db import models


class Customer(models.Model):
    id = models.BigAutoField(primary_key=True)
    email = models.TextField()


class Statement(models.Model):
    id = models.BigAutoField(primary_key=True)
    customer = models.BigIntegerField()
    attempt = models.IntegerField()
"""

STAND_INS = r"""
import json, os, time
from contextlib import contextmanager
from pathlib import Path

from django.db import connection, transaction

from django_tickwheel import current_run, register
from shop.models import Customer, Statement


def write(name, /, **details):
    with open(name, "a") as file:
        file.write(json.dumps(details) + "\n")


@contextmanager
def recorded(name, **details):
    began = time.time()
    yield
    write(name, began=began, ended=time.time(), pid=os.getpid(), **details)


def work():
    time.sleep(float(Path("pace").read_text()))


def take(trap):
    try:
        os.remove(f"trap-{trap}")
    except FileNotFoundError:
        return False
    return True


def stay():
    Path("trapped").touch()
    while Path("trapped").exists():
        time.sleep(0.01)


def stay_then_commit():
    del connection.commit
    stay()
    connection.commit()


def write_statement(customer):
    attempt = current_run().attempt
    Statement.objects.create(customer=customer.pk, attempt=attempt)
    work()
    if take(f"before the checkpoint {attempt}"):
        stay()
    elif take(f"after the checkpoint {attempt}"):
        connection.commit = stay_then_commit
    elif take(f"between transactions {attempt}"):
        transaction.on_commit(stay)


class CardDeclined(Exception):
    pass


class MailerBusy(Exception):
    seconds = 0.1


class gateway:
    def charge(customer, idempotency_key):
        with recorded("charges", customer=customer):
            work()
        if customer % 100 == 0:
            raise CardDeclined


class mailer:
    def send(email, idempotency_key):
        write("mails", email=email, key=idempotency_key)
        if take("busy mailer"):
            raise MailerBusy


class search:
    def index(customer):
        with recorded("indexed", customer=customer):
            if take("indexing"):
                stay()


@register
def poll():
    write("polls", key=current_run().key, due=current_run().scheduled_for.timestamp(), began=time.time())
"""


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", (HOW_TOS / f"{page}.md").read_text(), re.M | re.S))


def heedless_long_job():
    source = examples("long-jobs").replace("def write_statements", "def write_statements_heedlessly")
    assert "if run.stopping:" in source
    return source.replace("if run.stopping:", "if False:")


PAGES = ("fan-out", "background-jobs", "long-jobs", "debouncing")
TASKS = "\n".join([STAND_INS, *map(examples, PAGES), heedless_long_job()])

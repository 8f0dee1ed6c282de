"""Functions and middleware for these tests."""

import sys
from contextlib import asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar

from django_tickwheel import GiveUp, RetryLater, current_run, register

seen = []
customer = ContextVar("customer", default=None)


@register
def plain(*steps: str):
    seen.append("call")
    step = steps[current_run().attempt - 1] if steps else "return"
    if step == "fail":
        raise ValueError("It broke.")
    if step == "later":
        raise RetryLater
    if step == "give up":
        raise GiveUp("The card was declined.")
    if step == "exit":
        sys.exit(0)
    return [customer.get(), current_run().meta]


@register
async def coroutine(*steps: str):
    return plain(*steps)


class Customer:
    def capture(self):
        return {"customer": customer.get()}

    @contextmanager
    def around(self, run):
        customer.set(run.meta.get("customer"))
        seen.append(run.meta)
        yield


class Outer:
    @contextmanager
    def around(self, run):
        name = type(self).__name__
        seen.append(f"{name} in")
        try:
            yield
        except BaseException as error:
            seen.append((name, type(error), run.is_failure(error)))
            raise
        seen.append(f"{name} out")


class Inner(Outer):
    pass


class Both(Outer):
    @asynccontextmanager
    async def aaround(self, run):
        seen.append("awaited")
        yield


class Swallows:
    def around(self, run):
        return suppress(ValueError)


class Refuses:
    @contextmanager
    def around(self, run):
        raise ValueError("Not now.")
        yield


class Translates:
    @contextmanager
    def around(self, run):
        try:
            yield
        except ValueError as error:
            raise GiveUp("No use.") from error


class CapturesList:
    def capture(self):
        return ["north"]


class CapturesObject:
    def capture(self):
        return {"user": object()}


class Undecorated:
    def around(self, run):
        yield


class Empty:
    pass

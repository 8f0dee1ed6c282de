"""The scheduler's calls for async code. As with the ORM's, each runs on the thread of Django's sync code."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from asgiref.sync import sync_to_async

from django_tickwheel.api.managing import Managing

P = ParamSpec("P")
R = TypeVar("R")


def _async(
    method: Callable[Concatenate[Any, P], R],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        # It is looked up by name, so that a subclass's or a test's replacement is the one that runs.
        result: R = await sync_to_async(getattr(self, method.__name__))(*args, **kwargs)
        return result

    return call


class AsyncForms(Managing):
    aadd = _async(Managing.add)
    aadd_many = _async(Managing.add_many)
    areset = _async(Managing.reset)
    aremove = _async(Managing.remove)
    apause = _async(Managing.pause)
    aresume = _async(Managing.resume)
    aenqueue = _async(Managing.enqueue)
    aenqueue_many = _async(Managing.enqueue_many)
    arun_now = _async(Managing.run_now)
    arun_again = _async(Managing.run_again)
    acancel = _async(Managing.cancel)
    acancel_backfill = _async(Managing.cancel_backfill)
    abackfill = _async(Managing.backfill)
    aget = _async(Managing.get)
    astate = _async(Managing.state)
    astats = _async(Managing.stats)
    aqueues = _async(Managing.queues)
    aholds = _async(Managing.holds)
    aupcoming = _async(Managing.upcoming)
    apreview = _async(Managing.preview)
    aset_max_concurrency = _async(Managing.set_max_concurrency)
    aset_queue_limit = _async(Managing.set_queue_limit)
    ahold = _async(Managing.hold)
    arelease = _async(Managing.release)
    aset_calendar = _async(Managing.set_calendar)

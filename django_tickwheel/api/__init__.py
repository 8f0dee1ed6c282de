"""The scheduler, through which code, the admin, the command line and the importers all manage tasks.

`operations` and `recovery` have the further calls that Tickwheel's own tools need.
"""

from collections.abc import Callable, Collection, Coroutine
from functools import wraps
from threading import Lock
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from asgiref.sync import sync_to_async
from django.core.signals import setting_changed
from django.dispatch import receiver

from django_tickwheel.api.managing import Managing
from django_tickwheel.engine.storage import Storage
from django_tickwheel.errors import SchedulerNotRunning
from django_tickwheel.live_node import LiveNode, Observer

if TYPE_CHECKING:
    from django_tickwheel.executors.workers.template import Template

P = ParamSpec("P")
R = TypeVar("R")


def _async(
    method: Callable[Concatenate[Any, P], R],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]:
    """The async form of a call. As with the ORM's, it runs on the thread of Django's sync code."""

    @wraps(method)
    async def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> R:
        # Looking the method up by name lets a subclass or a test replace it.
        result: R = await sync_to_async(getattr(self, method.__name__))(*args, **kwargs)
        return result

    return call


class Scheduler(Managing):
    """Manages tasks from any process, and between `start` and `stop` also runs them."""

    def __init__(
        self,
        storage: str | None = None,
        *,
        tick: Any = None,
        wheel_size: int | None = None,
        workers: int | None = None,
        max_concurrency: int | None = None,
        concurrency_policy: str | None = None,
    ) -> None:
        super().__init__()
        self._starting = Lock()
        self.live_node: LiveNode | None = None
        self.observers: list[Observer] = []
        self.configure(
            storage=storage,
            tick=tick,
            wheel_size=wheel_size,
            workers=workers,
            max_concurrency=max_concurrency,
            concurrency_policy=concurrency_policy,
        )

    @property
    def running(self) -> bool:
        return self.live_node is not None and not self.live_node.stopping

    @property
    def applies_declarations(self) -> bool:
        """Whether it runs the schedules declared in code. A private scheduler in memory starts empty."""
        return self.storage.shared or self is scheduler

    def start(self) -> None:
        """Run a node on background threads of this process."""
        self.start_node(None)

    def start_node(self, template: "Template | None", queues: Collection[str] | None = None) -> None:
        """With a `template`, as `runscheduler` gives, functions run in worker processes."""
        storage = self.storage
        with self._starting:
            if self.running:
                return
            if self.live_node and not storage.shared:
                self.live_node.wait()  # Memory storage serves one node at a time.
            self.live_node = LiveNode(
                storage,
                self,
                self.observers,
                declares=self.applies_declarations,
                template=template,
                queues=queues,
            )
            self.live_node.start()

    def stop(self, wait: bool = False) -> None:
        """Take no more work. Runs under way get `SHUTDOWN_GRACE` to end; `wait` blocks until then."""
        if live_node := self.live_node:
            live_node.stop()
            if wait:
                live_node.wait()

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

    async def astart(self) -> None:
        await sync_to_async(self.start)()

    async def astop(self, wait: bool = False) -> None:
        # The wait may be long, so it must not hold the thread of Django's sync code.
        await sync_to_async(self.stop, thread_sensitive=False)(wait)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop(wait=True)

    async def __aenter__(self) -> Self:
        await self.astart()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.astop(wait=True)

    def _storage_for_writing(self) -> Storage:
        storage = self.storage
        if self is scheduler and not storage.shared and not storage.nodes.heartbeats():
            raise SchedulerNotRunning(
                "The shared scheduler is on memory storage and is not started in this process, so nothing "
                "would ever see this change. Call scheduler.start() first, or use database storage."
            )
        return storage


scheduler = Scheduler()
preview = scheduler.preview


@receiver(setting_changed)
def _follow_settings(*, setting: str, **kwargs: Any) -> None:
    if setting in ("TICKWHEEL", "TASKS") and not scheduler.running:
        scheduler.configure()

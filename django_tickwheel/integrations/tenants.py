"""With django-tenants, a run gets the tenant that it was added or enqueued under."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import Any
from weakref import WeakSet

from asgiref.sync import sync_to_async
from django.db import connections
from django_tenants.postgresql_backend.base import FakeTenant
from django_tenants.utils import (
    get_public_schema_name,
    get_tenant_database_alias,
    get_tenant_model,
    schema_exists,
)

from django_tickwheel.executors.context import CurrentRun
from django_tickwheel.executors.control import GiveUp
from django_tickwheel.executors.sync_threads import wrap_sync_calls
from django_tickwheel.language import gettext_noop

_loops_with_pool: WeakSet[asyncio.AbstractEventLoop] = WeakSet()


class Tenants:
    wraps_sends = True  # An engine that knows of tenants, or runs the task at once, takes the sender's.

    def capture(self) -> dict[str, Any]:
        connection = _connection()
        if connection.schema_name == get_public_schema_name():
            return {}
        pk = getattr(connection.tenant, "pk", None)
        if pk is None:  # `schema_context` gives only a name, which a later tenant may take over.
            tenants = get_tenant_model()._base_manager.using(get_tenant_database_alias())
            pk = tenants.filter(schema_name=connection.schema_name).values_list("pk", flat=True).first()
        return {"tenant": {"schema": connection.schema_name, "pk": None if pk is None else str(pk)}}

    def may_reach(self, meta: dict[str, Any]) -> bool:
        """The public schema reaches all work, and every tenant reaches the public schema's."""
        if not (owner := meta.get("tenant")) or not (caller := self.capture().get("tenant")):
            return True
        name = "pk" if owner["pk"] and caller["pk"] else "schema"
        return bool(owner[name] == caller[name])

    @contextmanager
    def around(self, run: CurrentRun) -> Iterator[Any]:
        with _Selection().applied():
            if stored := run.meta.get("tenant"):
                _connection().set_tenant(_find_tenant(stored["schema"], stored["pk"]))
            yield _connection().tenant

    @asynccontextmanager
    async def aaround(self, run: CurrentRun) -> AsyncIterator[None]:
        """A coroutine's queries are made on another thread, whose connection may also serve other runs."""
        wrap_sync_calls(_Selection().applied)
        if (loop := asyncio.get_running_loop()) not in _loops_with_pool:
            _loops_with_pool.add(loop)
            loop.set_default_executor(TenantThreadPool())
        on_thread = ExitStack()
        try:
            tenant = await sync_to_async(on_thread.enter_context)(self.around(run))
            with _Selection(tenant).applied():  # The coroutine itself may read `connection.tenant`.
                yield
        finally:
            await sync_to_async(on_thread.close)()


class TenantThreadPool(ThreadPoolExecutor):
    """Each call has the tenant of the code that submits it, so runs of several tenants may share one pool."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "Future[Any]":
        return super().submit(_Selection(_connection().tenant).applied()(fn), *args, **kwargs)


class _Selection:
    """The tenant that a run is in. If the run switches tenant, the next `applied` keeps its choice."""

    def __init__(self, tenant: Any = None) -> None:
        self._state = tenant or FakeTenant(get_public_schema_name()), True

    @contextmanager
    def applied(self) -> Iterator[None]:
        connection = _connection()
        before = connection.tenant, connection.include_public_schema
        connection.set_tenant(*self._state)
        try:
            yield
        finally:
            self._state = connection.tenant, connection.include_public_schema
            connection.set_tenant(*before)


def _connection() -> Any:
    return connections[get_tenant_database_alias()]


def _find_tenant(schema: str, pk: str | None) -> Any:
    """The id is preferred to the name, as a new tenant may have taken the name of a deleted one."""
    alias = get_tenant_database_alias()
    tenants = get_tenant_model()._base_manager.using(alias)
    tenant = (tenants.filter(schema_name=schema) if pk is None else tenants.filter(pk=pk)).first()
    if tenant is None:
        raise GiveUp(gettext_noop("Its tenant %(schema)r no longer exists.") % {"schema": schema})
    # PostgreSQL passes over a missing schema in the search path, and would use the public tables.
    if not schema_exists(tenant.schema_name, alias):
        raise LookupError(
            gettext_noop("The tenant %(schema)r has no schema.") % {"schema": tenant.schema_name}
        )
    return tenant

"""Keeps a clock that is wrongly ahead from pruning all history. A long outage looks the same at first."""

import json
import logging

from django.db.models import Max

from django_tickwheel.conf import DAY
from django_tickwheel.engine.storage import Storage
from django_tickwheel.instants import Micros, in_utc, to_datetime, to_micros
from django_tickwheel.models import AuditEntry, Node

logger = logging.getLogger("django_tickwheel")

_LOCK = "pruning"
_JUMP = DAY
_KEEP_AFTER_JUMP = 3 * DAY  # This gives people a weekend to notice.


class ClockJumps:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._noted_at = storage.clock.monotonic()

    def recent_jump(self, now: Micros, *, trust: bool) -> Micros | None:
        """Note the time. If it has lately jumped ahead, returns where it landed."""
        storage = self._storage
        with storage.dispatching():
            state = storage.nodes.lock(_LOCK, "wait")
            seen, landed = json.loads(state) if state else (self._last_sign_of_life(now), None)
            gap = now - seen - storage.clock.since(self._noted_at)
            if trust or (landed and not landed - _JUMP <= now < landed + _KEEP_AFTER_JUMP):
                landed = None
            if gap > _JUMP and not trust:
                landed = now
                logger.warning(
                    "The clock is %d days past the scheduler's last sign of life. In case it is wrong, "
                    "earlier history is kept for three more days. `tickwheel prune --force` does not wait.",
                    gap // DAY,
                )
            storage.nodes.write_state(_LOCK, json.dumps([now, landed]))
        self._noted_at = storage.clock.monotonic()
        return int(landed) if landed else None

    def _last_sign_of_life(self, now: Micros) -> Micros:
        """When the database was last used, by audit entries or by nodes that began before today."""
        alias = self._storage.alias
        earlier = Node.objects.using(alias).filter(started_at__lt=to_datetime(now - _JUMP))
        edits = AuditEntry.objects.using(alias).order_by("-created_at").values_list("created_at", flat=True)
        moment = earlier.aggregate(last=Max("heartbeat_at"))["last"] or edits.first()
        return to_micros(in_utc(moment)) if moment else now

"""Keeps the core's record of losses true to the cluster, and stores it for the next coordinator."""

import asyncio
import json
import re
import time

from sluice import _native
from sluice._host import Host
from sluice._log import logger
from sluice.ray import _private
from sluice.ray._pauses import next_time
from sluice.ray.head._members import Member, Members
from sluice.ray.head._missing import Missing, Search
from sluice.ray.head._moves import key_of
from sluice.ray.head._originals import OWNER_SUFFIX

_POLL_EVERY = 0.5
# Asking costs the program's own processes time, so the pause is this many times as long as it took.
_SEARCH_PAUSE = 30
_LONGEST_PAUSE = 15.0
_STORED_AS = "losses"
_FORMAT = 1
_ACTOR = re.compile(r"actor .* \(([0-9a-f]+)\)")


class Losses:
    """An object is lost until Ray has made it again, or until nothing refers to it any more."""

    def __init__(self, host: Host, members: Members) -> None:
        self._host = host
        self._members = members
        self._search = Search()
        self._search_at = 0.0
        self._stored_revision = 0
        record = json.loads(_private.load(_STORED_AS) or "{}")
        if record.get("format") == _FORMAT:
            host.post(_native.LossesRestored(record["losses"], record["pages"]))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_POLL_EVERY)
            try:
                await self._search_if_due()
                await self._store_if_changed()
            except Exception:
                logger.exception("could not update the record of losses")

    async def _search_if_due(self) -> None:
        began = time.monotonic()
        if began < self._search_at or not (self._members.dead or self._host.lost_keys):
            return
        # A search can answer only for what had happened when it began.
        dead, known = list(self._members.dead), set(self._host.lost_keys)
        nodes = {member.node for member in dead}
        ids = {key.removesuffix(OWNER_SUFFIX) for key in known}
        missing = await asyncio.to_thread(self._search.run, set(self._members.sessions), ids, nodes)
        self._search_at = min(next_time(began, _SEARCH_PAUSE), time.monotonic() + _LONGEST_PAUSE)
        if missing is None:
            return
        if ended := [key for key in known if not _is_missing(key, missing)]:
            self._host.post(_native.NoLongerLost(ended))
        if dead:
            self._report(dead, missing)
            for member in dead:
                self._members.dead.remove(member)

    def _report(self, dead: list[Member], missing: Missing) -> None:
        fullest = max(dead, key=lambda member: member.limit - member.room)
        cause = ""
        if others := [member.node for member in dead if member is not fullest]:
            cause = f"it went without notice, as did {', '.join(others)}, which may have held some"
        sizes = missing.objects | {key_of(actor): 0 for actor in missing.dead_actors}
        new = sorted(sizes.keys() - self._host.lost_keys)
        if new:
            logger.error("objects lost with node %s: %d", fullest.node, len(new))
        objects = [(key, 1, sizes[key], None) for key in new]
        self._host.post(_native.ObjectsLost(fullest.id, objects, cause))

    async def _store_if_changed(self) -> None:
        records = self._host.loss_records
        if (revision := records.revision) == self._stored_revision:
            return
        event = records.event()
        record = {"format": _FORMAT, "losses": event.losses, "pages": event.pages}
        await asyncio.to_thread(lambda: _private.store(_STORED_AS, json.dumps(record).encode()))
        self._stored_revision = revision


def _is_missing(key: str, missing: Missing) -> bool:
    actor = _ACTOR.fullmatch(key)
    return (
        actor[1] in missing.actors if actor else key.removesuffix(OWNER_SUFFIX) in missing.objects
    )

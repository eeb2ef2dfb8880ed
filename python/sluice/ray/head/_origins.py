"""Adds to a drain's report which tasks made the objects that it lost."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence

from sluice import DrainReport
from sluice._host import Host
from sluice._log import logger
from sluice.ray import _private
from sluice.ray._background import BackgroundTasks
from sluice.ray.head._snapshot import call_all

_OBJECT_ID = re.compile(r"[0-9a-f]+")
# Each task takes one request to the head.
_MOST_TASKS = 1000
_NAMES_SHOWN = 10
_KEYS_SHOWN = 3
_DRAINS_KEPT = 1000


class Origins:
    """The names go in `lost_because`, since programs match `lost_keys` against their references."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._origins: dict[int, asyncio.Task[None]] = {}
        self._texts: dict[int, str] = {}
        self._background = BackgroundTasks()

    def on_published(self, drain: int) -> None:
        self._origins[drain] = self._background.start(self._look_up(drain))
        if len(self._origins) > _DRAINS_KEPT:
            oldest = min(self._origins)
            del self._origins[oldest]
            self._texts.pop(oldest, None)

    async def name_origins(self, reports: Sequence[DrainReport]) -> None:
        for report in reports:
            if report["lost_objects"] and (lookup := self._origins.get(report["id"])):
                await asyncio.shield(lookup)
                if text := self._texts.get(report["id"]):
                    report["lost_because"] += f"; {text}"

    async def _look_up(self, drain: int) -> None:
        report = self._host.report(drain)
        if report and report["lost_keys"]:
            text = self._texts[drain] = await asyncio.to_thread(_origins, report["lost_keys"])
            if text:
                logger.error("%s lost objects %s", report["worker"], text)


def _origins(keys: list[str]) -> str:
    by_task: defaultdict[str, list[str]] = defaultdict(list)
    for key in filter(_OBJECT_ID.fullmatch, keys):
        by_task[_private.task_of(key)].append(key)
    by_name: defaultdict[str, list[str]] = defaultdict(list)
    for task, record in call_all(list(by_task)[:_MOST_TASKS], _private.task_record):
        if record:
            by_name[record.name] += by_task[task]
    parts = []
    for name, made in sorted(by_name.items(), key=lambda item: -len(item[1]))[:_NAMES_SHOWN]:
        more = f" and {len(made) - _KEYS_SHOWN} more" if len(made) > _KEYS_SHOWN else ""
        parts.append(f"made by {name}: {', '.join(made[:_KEYS_SHOWN])}{more}")
    return "; ".join(parts)

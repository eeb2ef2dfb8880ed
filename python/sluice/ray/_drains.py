"""Keeps Ray's drains and the core's the same, whichever of them hears a notice first."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from sluice import _native
from sluice._host import Host
from sluice._log import logger
from sluice.ray import _messages as say
from sluice.ray import _private
from sluice.ray._chores import Chores
from sluice.ray._roster import Member, Roster
from sluice.ray._survey import Survey

# Deadlines cross between the wall clock and a monotonic one. Closer ones than this are the same.
_SAME_DEADLINE = 0.5

# By node, in Unix seconds.
_Deadlines = dict[str, float | None]


class Drains:
    def __init__(self, host: Host, roster: Roster, head: str) -> None:
        self._host = host
        self._roster = roster
        self._head = head
        self._chores = Chores()

    def notice(self, node: str, source: str, time_left: float | None) -> None:
        if node == self._head:
            logger.error("the head node has notice from %s, and the cluster ends with it", source)
        elif node not in self._roster.released:
            member = self._roster.leaver(node)
            self._host.post(_native.Noticed(member.id, _native.Notice(source, time_left)))
            self._host.flush()

    def opened(self, member: Member) -> None:
        """Ray is told once the agent holds the node up, or else after the next survey."""
        member.leaving = True
        self._roster.order(member, say.Stay())

    def tell_ray(self, node: str) -> None:
        deadlines = self._deadlines()
        if node in deadlines:
            self._call(_private.drain_node, node, deadlines[node])

    def follow(self, survey: Survey) -> None:
        if not survey.draining and not self._roster.leavers:
            return
        ours = self._deadlines()
        for node in survey.nodes.keys() - {self._head}:
            if _is_news(node, survey.draining, ours):
                deadline = survey.draining[node]
                self.notice(node, "ray", deadline and max(0.0, deadline - time.time()))
            elif _is_news(node, ours, survey.draining):
                self._call(_private.drain_node, node, ours[node])

    def release(self, member: Member) -> None:
        self._roster.release(member)
        # Ray takes 15 s to miss a node that was killed, and promotes no copy until then.
        self._call(_private.shut_down, member.node)

    def _deadlines(self) -> _Deadlines:
        workers = self._host.status()["workers"]
        return {one["name"]: one["deadline"] for one in workers if one["state"] != "running"}

    def _call(self, function: Callable[..., None], *arguments: object) -> None:
        async def call() -> None:
            # The node may have gone already.
            with contextlib.suppress(_private.Unreachable):
                await asyncio.to_thread(function, *arguments)

        self._chores.start(call())


def _is_news(node: str, told: _Deadlines, known: _Deadlines) -> bool:
    if node not in told or node not in known:
        return node in told
    new, old = told[node], known[node]
    return new is not None and (old is None or new < old - _SAME_DEADLINE)

"""Keeps Ray's drains and the core's the same, whichever of them hears a notice first."""

import asyncio
import contextlib
import time
from collections.abc import Callable

from sluice import _native
from sluice._host import Host
from sluice._log import logger
from sluice.ray import _messages as messages
from sluice.ray import _private
from sluice.ray._background import BackgroundTasks
from sluice.ray.head._members import Member, Members
from sluice.ray.head._snapshot import Snapshot

# Deadlines are converted between the wall clock and a monotonic one, so two that differ by less
# than this count as equal.
_SAME_DEADLINE = 0.5
# A node dates its own drain by its own clock.
_CLOCKS_AGREE_WITHIN = 2.0
# A raylet that is drained while it takes itself for idle exits at once, with all of its objects. It
# looks at its store only every 0.1 s, so it gets time to see the newest ones before it is told.
_IDLE_FLAG_LAG = 0.3

# Deadlines by node, in Unix seconds.
_Deadlines = dict[str, float | None]


class Drains:
    def __init__(self, host: Host, members: Members, head: str) -> None:
        self._host = host
        self._members = members
        self._head = head
        self._background = BackgroundTasks()
        self._refreshed_at = time.time()

    def notice(self, node: str, source: str, time_left: float | None, firm: bool) -> None:
        if node == self._head:
            logger.error("the head node has notice from %s, and the cluster ends with it", source)
        elif node not in self._members.released:
            member = self._members.leaver(node)
            notice = _native.Notice(source, time_left, firm=firm)
            self._host.post(_native.Noticed(member.id, notice))
            self._host.flush()

    def opened(self, member: Member) -> None:
        """Asks the agent to keep the node up. Ray is told on its answer, or at the next poll."""
        member.leaving = True
        self._members.send_request(member, messages.Stay())

    def drain_in_ray(self, node: str) -> None:
        deadlines = self._deadlines()
        if node in deadlines:
            self._call(_private.drain_node, node, deadlines[node], after=_IDLE_FLAG_LAG)

    def hear_sigterm_times(self, member: Member, times: messages.SigtermTimes) -> None:
        is_news = all(times != other.sigterm for other in self._members.by_node.values())
        member.sigterm = times
        if is_news and times.warning:
            logger.warning("on node %s, %s", member.node, times.warning)

    def refresh(self, snapshot: Snapshot) -> None:
        since, self._refreshed_at = self._refreshed_at, time.time()
        if not snapshot.draining and not self._members.leavers:
            return
        ours = self._deadlines()
        for node in snapshot.nodes.keys() - {self._head}:
            if _is_new_or_earlier(node, snapshot.draining, ours):
                deadline = snapshot.draining[node]
                if deadline and node not in ours:
                    deadline = self._within_grace(node, deadline, since)
                # Ray's drain timeout says nothing of when the machine will be taken.
                self.notice(node, "ray", deadline and max(0.0, deadline - time.time()), firm=False)
            elif _is_new_or_earlier(node, ours, snapshot.draining):
                self._call(_private.drain_node, node, ours[node], after=_IDLE_FLAG_LAG)

    def release(self, member: Member) -> None:
        self._members.release(member)
        # Ray takes 15 s to detect a killed node and promotes no copy until then, so the node is
        # shut down explicitly.
        self._call(_private.shut_down, member.node)

    def _within_grace(self, node: str, deadline: float, since: float) -> float:
        """Shortens a drain that SIGTERM began after `since` to the node's grace.

        Ray does not say why a node drains, so such a drain is known by its length.
        """
        member = self._members.by_node.get(node)
        if member is None or member.sigterm is None or not member.sigterm.ray_timeout:
            return deadline
        began = deadline - member.sigterm.ray_timeout
        if not since - _CLOCKS_AGREE_WITHIN <= began <= time.time() + _CLOCKS_AGREE_WITHIN:
            return deadline
        if member.sigterm.warning:
            logger.warning("node %s has had SIGTERM: %s", node, member.sigterm.warning)
        return began + min(member.sigterm)

    def _deadlines(self) -> _Deadlines:
        workers = self._host.status()["workers"]
        return {one["name"]: one["deadline"] for one in workers if one["state"] != "running"}

    def _call(self, function: Callable[..., None], *arguments: object, after: float = 0) -> None:
        async def call() -> None:
            await asyncio.sleep(after)
            # The node may have gone already.
            with contextlib.suppress(_private.Unreachable):
                await asyncio.to_thread(function, *arguments)

        self._background.start(call())


def _is_new_or_earlier(node: str, reported: _Deadlines, known: _Deadlines) -> bool:
    if node not in reported or node not in known:
        return node in reported
    new, old = reported[node], known[node]
    return new is not None and (old is None or new < old - _SAME_DEADLINE)

"""Tells the core what Dask has lost with a worker, and when those keys are no longer lost."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from dask.typing import Key
from distributed import Scheduler
from distributed.scheduler import TaskState

from sluice import _native
from sluice._host import Host
from sluice.dask.scheduler._members import Member
from sluice.dask.scheduler._overrides import Overrides


class Losses:
    """A key is lost until it is in memory again, or until no client wants it any more."""

    def __init__(self, scheduler: Scheduler, host: Host, overrides: Overrides) -> None:
        self._scheduler = scheduler
        self._host = host
        # Dask forgets a scattered key as it loses it, and with that, which clients wanted it.
        self._wanted_by: dict[str, set[str]] = {}
        # By the address of a worker that Dask is removing: its id, and who wants each lost key.
        self._removals: dict[str, tuple[int, dict[TaskState, set[str]]]] = {}
        overrides.wrap(scheduler, "update_data", self._update_data)
        overrides.wrap(scheduler, "client_releases_keys", self._client_releases_keys)

    def before_removal(self, member: Member, keys: Iterable[Key]) -> None:
        """`keys` are those that Dask says it loses. It is about to release them."""
        tasks = {self._scheduler.tasks[key] for key in keys}.union(member.ws.actors)
        self._removals[member.ws.address] = member.id, {ts: self._clients_of(ts) for ts in tasks}

    def after_removal(self, address: str) -> None:
        if address not in self._removals:
            return
        worker, clients = self._removals.pop(address)
        self._wanted_by |= {
            str(ts.key): clients[ts] for ts in clients if ts.state == "forgotten" and clients[ts]
        }
        lost = [ts for ts in clients if _is_needed(ts) or str(ts.key) in self._wanted_by]
        objects = sorted((str(ts.key), 1, ts.get_nbytes(), None) for ts in lost)
        self._host.post(_native.ObjectsLost(worker, objects))
        # The hooks below look at the record, so it must have these keys before Dask goes on.
        if objects:
            self._host.flush()

    def on_transition(self, key: Key, finish: str) -> None:
        if finish not in ("memory", "released", "forgotten") or not self._host.lost_keys:
            return
        ts = self._scheduler.tasks.get(key)
        is_dropped = not (ts and _is_needed(ts)) and str(key) not in self._wanted_by
        if finish == "memory" or is_dropped:
            self._end([str(key)])

    def on_client_removed(self, client: str) -> None:
        self._release([*self._wanted_by], client)

    def on_restart(self) -> None:
        self._end([*self._host.lost_keys])

    def _clients_of(self, ts: TaskState) -> set[str]:
        """A scattered key that only tasks need may matter to any client."""
        # A published dataset counts as a client. So does fire-and-forget, which releases nothing.
        wanting = {client.client_key for client in ts.who_wants or ()} - {"fire-and-forget"}
        return wanting if wanting or ts.run_spec else set(self._scheduler.client_comms)

    def _update_data(self, update: Callable[..., None], **arguments: Any) -> None:
        update(**arguments)
        if self._host.lost_keys:
            self._end(map(str, arguments["who_has"]))

    def _client_releases_keys(
        self, release: Callable[..., None], keys: Collection[Key], client: str, **rest: Any
    ) -> None:
        release(keys=keys, client=client, **rest)
        if self._wanted_by:
            self._release(map(str, keys), client)

    def _release(self, keys: Iterable[str], client: str) -> None:
        wanted = [key for key in keys if key in self._wanted_by]
        for key in wanted:
            self._wanted_by[key].discard(client)
        self._end([key for key in wanted if not self._wanted_by[key]])

    def _end(self, keys: Iterable[str]) -> None:
        lost = []
        for key in keys:
            self._wanted_by.pop(key, None)
            if key in self._host.lost_keys:
                lost.append(key)
        if lost:
            self._host.post(_native.NoLongerLost(lost))


def _is_needed(ts: TaskState) -> bool:
    return bool(ts.who_wants or ts.waiters)

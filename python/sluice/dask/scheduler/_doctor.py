"""Works out what a wave of notices would lose now. It measures values, and moves none."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from distributed.scheduler import TaskState

from sluice import Error, _native
from sluice._host import Host
from sluice.dask._results import WaveForecast, WorkerForecast
from sluice.dask.scheduler._members import Member, Members
from sluice.dask.scheduler._sizes import Sizes
from sluice.dask.scheduler._spill_rates import SpillRates

_MEASURING_SECONDS = 10.0
_KEYS_NAMED = 100


@dataclass
class _AtStake:
    """The keys on one worker that have no copy outside the wave."""

    movable: list[TaskState] = field(default_factory=list)
    immovable: list[TaskState] = field(default_factory=list)


def choose_wave(members: Members, names: list[str] | None) -> list[Member]:
    if names is None:
        working = [member for member in members if not (member.leaving or member.parking)]
        return [member for member in working if member.agent_info["spot_aware"]] or working
    wave = [*dict.fromkeys(map(members.named, names))]
    for member in wave:
        if member.leaving:
            raise Error(f"{member.name} is leaving already: its drain is in the status", "refused")
    return wave


async def forecast_wave(
    host: Host,
    members: Members,
    sizes: Sizes,
    spill_rates: SpillRates,
    wave: list[Member],
    refresh: Callable[[], None],
) -> WaveForecast:
    measured = await asyncio.gather(*(sizes.measure(one, _MEASURING_SECONDS) for one in wave))
    await spill_rates.measure({*members}.difference(wave), _MEASURING_SECONDS)
    refresh()
    is_measured = {m: done for m, done in zip(wave, measured, strict=True) if m.id in members.by_id}
    stakes = _at_stake(members, is_measured)
    forecasts = host.core.forecast(
        [_native.Exposure(m.id, _size(s.movable), len(s.movable)) for m, s in stakes.items()]
    )
    workers = [
        WorkerForecast(
            name=member.name,
            bytes=_size(stake.movable) + _size(stake.immovable),
            sizes_are_measured=is_measured[member],
            notice_seconds=forecast.notice_seconds,
            estimated_seconds=forecast.estimated_seconds,
            lost_bytes=forecast.lost_bytes + _size(stake.immovable),
            immovable_keys=[str(ts.key) for ts in stake.immovable[:_KEYS_NAMED]],
        )
        for (member, stake), forecast in zip(stakes.items(), forecasts, strict=True)
    ]
    status = host.status()
    return WaveForecast(
        unprotected={
            one["name"]: f"it cannot see notices from {why}"
            for one in status["workers"]
            if (why := one["cannot_see_notices"])
        }
        | {
            one["name"]: f"it cannot use the bucket: {why}"
            for one in status["workers"]
            if (why := one["cannot_use_bucket"])
            and not (one["cannot_see_notices"] or one["bucket"])
        },
        wave=sorted(workers, key=lambda worker: worker["name"]),
        lost_bytes=sum(worker["lost_bytes"] for worker in workers),
        protection=status["protection"],
    )


def _at_stake(members: Members, wave: Collection[Member]) -> dict[Member, _AtStake]:
    """A key that several of them hold counts once, on one that would hear its notice."""
    going = {member.ws for member in wave}
    stakes: dict[Member, _AtStake] = {}
    counted: set[TaskState] = set()
    for member in sorted(wave, key=lambda member: not member.agent_info["spot_aware"]):
        stake = stakes[member] = _AtStake(immovable=[*member.ws.actors])
        for ts in member.ws.has_what:
            if ts.actor or ts in counted or any(map(members.stays, (ts.who_has or set()) - going)):
                continue
            counted.add(ts)
            (stake.immovable if ts in member.unserialisable else stake.movable).append(ts)
    return stakes


def _size(tasks: list[TaskState]) -> int:
    return sum(ts.get_nbytes() for ts in tasks)

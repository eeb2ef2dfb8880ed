"""Spare copies of Dask's keys."""

import asyncio
import time

import numpy as np
import pytest
from distributed import wait
from loop_cluster import on_loop, until
from processes import SLUICE, Cluster, wait_until

import sluice.dask
from sluice import _native

MIB = 1 << 20
NO_NOTICE = {"sluice.protect": "no-notice"}


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, env={"DASK_SLUICE__PROTECT": "no-notice"}) as started:
        yield started


def workers(cluster):
    return {one["name"]: one for one in sluice.dask.status(cluster.client)["workers"]}


def wait_for_protection(cluster):
    wait_until(lambda: not any(one["unprotected_bytes"] for one in workers(cluster).values()))


def scatter(cluster, worker, count, size=MIB):
    values = [np.full(size, n, np.uint8) for n in range(count)]
    return cluster.client.scatter(values, workers=[worker], hash=False)


def test_scattered_keys_survive_one_machine_after_another(cluster):
    for machine, names in {"m1": "a1 a2", "m2": "b", "m3": "c", "m4": "d"}.items():
        for name in names.split():
            cluster.start(name, *SLUICE, "--machine-id", machine)
            cluster.join(name)
    wait_until(lambda: len(cluster.workers()) == 5)
    held = {name: scatter(cluster, name, 8) for name in ("a1", "a2", "b")}
    for names in (["a1", "a2"], ["b"]):
        wait_for_protection(cluster)
        for name in names:
            cluster.kill(name)
        wait_until(lambda names=names: workers(cluster).keys().isdisjoint(names))
    for futures in held.values():
        assert [future.result()[-1] for future in futures] == [*range(8)]
    assert sluice.dask.status(cluster.client)["losses"] == []


def test_a_receiver_never_spills_for_spare_copies_and_gives_them_up_for_its_own_keys(cluster):
    cluster.add("a", *SLUICE)
    cluster.add("b", *SLUICE, memory="400MB")
    held = scatter(cluster, "a", 40, 8 * MIB)
    wait_until(
        lambda: [one["cause"] for one in workers(cluster)["a"]["unprotected"]] == ["no_room"]
    )
    spare = workers(cluster)["b"]["spare_bytes"]
    assert spare > 40 * MIB
    assert "would make it spill" not in cluster.log("scheduler")

    for _ in range(spare // (8 * MIB)):
        held += scatter(cluster, "b", 1, 8 * MIB)
        time.sleep(0.3)
    wait_until(lambda: workers(cluster)["b"]["spare_bytes"] < spare / 2)
    spilled = cluster.client.run(lambda dask_worker: len(dask_worker.data.slow))
    assert set(spilled.values()) == {0}


def test_dasks_own_replicas_are_dropped_but_not_the_spare_copy(in_process):
    async def scenario(c):
        await c.add("a b c d")
        [future] = await c.client.scatter([np.ones(MIB)], broadcast=True)
        entries = c.scheduler_plugin.copies.by_key
        await until(lambda: future.key in entries and len(entries[future.key].holders) == 2)
        await until(lambda: len(c.holders(future)) == 2)
        c.scheduler.extensions["amm"].run_once()
        assert len(c.holders(future)) == 2
        assert sum(one["spare_bytes"] for one in (await c.status())["workers"]) == 8 * MIB

    in_process(scenario, **NO_NOTICE, **{"distributed.scheduler.active-memory-manager.start": True})


def test_a_new_result_is_copied_only_once_its_scattered_input_is_gone(in_process):
    async def scenario(c):
        a, _ = await c.add("a b")
        inputs = [await c.put(a, source=np.ones(MIB))]
        result = c.client.submit(np.negative, *inputs, workers=["a"], allow_other_workers=True)
        await wait(result)
        await until(lambda: len(c.holders(inputs[0])) == 2)
        await asyncio.sleep(0.5)
        assert len(c.holders(result)) == 1
        inputs.clear()
        await until(lambda: len(c.holders(result)) == 2)

    in_process(scenario, **NO_NOTICE)


def test_protection_goes_on_after_the_core_has_failed(in_process):
    async def scenario(c):
        a = await c.add("a")
        future = await c.put(a, key=np.ones(MIB))
        await until(lambda: future.key in c.scheduler_plugin.copies.by_key)
        host = c.scheduler_plugin.host
        with pytest.raises(RuntimeError):
            host.core.step(_native.Tick(), 0.0)  # Time must not go back.
        await c.add("b")
        await until(lambda: c.holders(future) == {"a", "b"})

    in_process(scenario, **NO_NOTICE)


@on_loop
async def test_a_death_without_protection_is_named(c):
    a, _ = await c.add("a b", "--zone", "east")
    future = await c.put(a, key=np.ones(MIB, np.uint8))
    assert {one["zone"] for one in (await c.status())["workers"]} == {"east"}
    await c.scheduler.remove_worker(a.address, stimulus_id="test")
    status = await c.status()
    [loss] = status["losses"]
    assert (loss["worker"], loss["lost_bytes"], loss["lost_keys"]) == ("a", MIB, [future.key])
    assert 'needs protect="no-notice"' in str(await sluice.dask.doctor(c.client))

"""Dask's own ways of ending a worker: before, during and after a notice."""

import asyncio
import contextlib
import os
import signal
import time

import pytest
from distributed import Client, Scheduler, SpecCluster, Worker
from distributed.comm import CommClosedError
from loop_cluster import LOOPBACK, Pause, notify, on_loop, until
from metadata_service import MetadataService
from processes import SLUICE, spot, wait_until

import sluice.dask


def spec_cluster(count):
    worker = {"nthreads": 1, "preload": ["sluice.dask"], "memory_limit": "64GiB", **LOOPBACK}
    options = {"cls": Worker, "options": worker}
    return SpecCluster(
        scheduler={"cls": Scheduler, "options": {"port": 0, **LOOPBACK}},
        workers=dict.fromkeys(range(count), options),
        worker=options,
        asynchronous=True,
    )


@on_loop
async def test_scaling_down_saves_the_keys_and_closing_moves_none(c):
    lines = []
    async with spec_cluster(4) as cluster, Client(cluster, asynchronous=True) as client:
        cluster.scheduler.plugins["sluice"].host._on_note = lambda note: lines.append(note.kind)
        futures = await client.scatter([*range(40)])
        await cluster.scale(2)
        await until(lambda: len(cluster.workers) == 2)
        assert await client.gather(futures) == [*range(40)]

        workers = [*cluster.workers.values()]
        fetched = [worker.state.transfer_incoming_count_total for worker in workers]
        await cluster.close()
        assert [worker.state.transfer_incoming_count_total for worker in workers] == fetched
    assert not {"vanished", "notice"} & {*lines}


@on_loop
async def test_workers_whose_lifetimes_end_together_are_replaced_and_lose_nothing(c):
    async def end_lifetime(worker):
        # The cluster may close a drained worker before that worker has read the scheduler's reply.
        with contextlib.suppress(CommClosedError):
            await worker.close_gracefully()
        await worker.finished()

    async with spec_cluster(2) as cluster, Client(cluster, asynchronous=True) as client:
        futures = await client.scatter([*range(20)])
        adaptive = cluster.adapt(Adaptive=sluice.dask.Adaptive, minimum=2, maximum=2, interval=0.05)
        await adaptive.adapt()
        old = [*cluster.workers.values()]
        await asyncio.gather(*map(end_lifetime, old))
        await until(lambda: len(cluster.scheduler.workers) == 2)
        assert not {worker.address for worker in old} & cluster.scheduler.workers.keys()
        assert await client.gather(futures) == [*range(20)]


@on_loop
async def test_the_last_worker_parks_its_keys_when_it_closes_gracefully(c):
    a = await c.add("a")
    await c.add("parking", "--park-size", "1GB")
    x = await c.put(a, x=1)
    await a.close_gracefully()
    assert c.holders(x) == {"parking"}


@on_loop
async def test_a_graceful_close_with_nowhere_to_send_does_not_wait(c):
    a = await c.add("a")
    _x = await c.put(a, x=1)
    await asyncio.wait_for(a.close_gracefully(), 5)
    assert (await c.report())["outcome"] == "partial"


@on_loop
async def test_a_leaver_that_is_released_during_its_graceful_close_ends_that_close(c):
    a, _ = await c.add("a b")
    x = await c.put(a, x=1)
    retirement = Pause(c.scheduler, "_track_retire_worker")
    closing = asyncio.create_task(a.close_gracefully())
    await retirement.reached.wait()
    await c.drain(a)
    await asyncio.sleep(0.2)  # An order to close would have arrived by now.
    retirement.resume()
    await closing
    assert await x == 1


@pytest.mark.parametrize("how", ["close_gracefully", "by address", "n=1", "n=2"])
def test_a_leaver_that_dask_retires_during_its_hold_loses_nothing(in_process, how):
    async def scenario(c):
        a, *_ = await c.add("a b c")
        futures = await c.client.scatter([*range(30)])
        await c.drain(a, within=600, wait=False)
        await until(lambda: c.scheduler_plugin.members.named("a").admits)
        if how == "close_gracefully":
            await a.close_gracefully()
        elif how == "by address":
            await c.client.retire_workers([a.address])
        else:
            assert len(await c.client.retire_workers(n=int(how[-1]))) == int(how[-1])
        assert a.address not in c.scheduler.workers
        assert (await c.report())["outcome"] == "complete"
        assert await c.client.gather(futures) == [*range(30)]

    in_process(scenario)


@pytest.mark.parametrize(("ending", "lost_objects"), [("retired", 0), ("closed", 2)])
def test_a_leaver_that_goes_before_it_is_listed_is_reported_as_dask_saw_it(
    in_process, ending, lost_objects
):
    async def scenario(c):
        a, _ = await c.add("a b")
        _held = await c.put(a, x=1, y=2)
        measuring = Pause(c.scheduler_plugin.sizes, "measure")
        await c.drain(a, within=600, wait=False)
        await measuring.reached.wait()
        await (c.client.retire_workers([a.address]) if ending == "retired" else a.close())
        await until(lambda: a.address not in c.scheduler.workers)
        report = await c.report()
        assert report["lost_objects"] == lost_objects
        assert report["outcome"] == ("partial" if lost_objects else "complete")

    in_process(scenario)


@on_loop
async def test_with_nowhere_to_send_only_an_operators_leaver_outlives_its_deadline(c):
    a, b = await c.add("a b")
    _futures = [await c.put(a, x=1), await c.put(b, y=2)]
    await c.drain(a, within=1, wait=False)
    notify(b, 1)
    await until(lambda: b.address not in c.scheduler.workers, seconds=5)
    await asyncio.sleep(0.5)
    assert a.address in c.scheduler.workers


@on_loop
async def test_cancel_withdraws_the_operators_drain_though_a_notice_stands(c):
    a = await c.add("a")
    _x = await c.put(a, x=1)
    notify(a, 600)
    await until(lambda: c.scheduler_plugin.members.leavers)
    await c.drain(a, within=60, wait=False)
    with pytest.raises(sluice.Error, match="still has notice from signal"):
        await sluice.dask.cancel(c.client, "a")
    assert (await c.report())["deadline"] > time.time() + 500


def pid_of(cluster, name):
    address = cluster.workers()[name]["address"]
    return cluster.client.run(os.getpid, workers=[address])[address]


def add_with_nanny(cluster, name, *flags, **options):
    cluster.add(name, *flags, nanny=True, **options)
    wait_until(lambda: "the nanny passes SIGTERM" in cluster.log(name))


def test_a_notice_survives_a_crash_of_the_process(cluster):
    add_with_nanny(cluster, "a", *spot(120))
    cluster.add("b", *SLUICE)
    future = cluster.client.scatter(1, workers=["a"])
    cluster.notify("a")
    wait_until(lambda: "a could go now" in cluster.log("a"))
    os.kill(pid_of(cluster, "a"), signal.SIGKILL)

    assert cluster.processes["a"].wait(60) == 0
    first, second = sluice.dask.status(cluster.client)["drains"]
    assert second["deadline"] == pytest.approx(first["deadline"], abs=0.5)
    assert future.result() == 1


def test_a_client_can_restart_a_worker_whose_machine_has_notice(cluster):
    service = MetadataService("i-a")
    cluster.callback(service.close)
    aws = ("--spot-aware", "--notice-source", "aws", "--metadata-url", service.url)
    add_with_nanny(cluster, "a", *SLUICE, *aws)
    cluster.add("b", nanny=True)
    # A leaver holds only if it has a peer to measure its link with.
    wait_until(lambda: len(sluice.dask.status(cluster.client)["workers"]) == 2)
    _future = cluster.client.scatter(1, workers=["a"])
    service.interrupt(int(time.time()) + 120)
    wait_until(lambda: "a holds" in cluster.log("a"))

    cluster.client.restart(timeout=40)
    assert cluster.processes["a"].wait(60) == 0
    assert "without notice" not in cluster.log("scheduler")


def test_the_nannys_restart_for_memory_is_no_notice(cluster):
    def have_it_restarted(dask_worker):
        manager = dask_worker.memory_manager
        limit, manager.memory_limit = manager.memory_limit, 1
        manager.memory_monitor(dask_worker)
        manager.memory_limit = limit

    add_with_nanny(cluster, "a", *spot(120))
    before = cluster.workers()["a"]["address"]
    cluster.client.run(have_it_restarted, nanny=True)
    wait_until(lambda: cluster.workers().get("a", {}).get("address") not in (None, before))
    assert sluice.dask.status(cluster.client)["drains"] == []


def test_a_worker_that_restarts_at_the_end_of_its_lifetime_parks_its_keys_and_stays(cluster):
    cluster.add("parking", *SLUICE, "--park-size", "1GB")
    add_with_nanny(cluster, "a", *spot(120), "--lifetime", "1 hour", "--lifetime-restart")
    future, before = cluster.client.scatter(1, workers=["a"]), cluster.workers()["a"]["address"]
    cluster.close_gracefully(before)
    wait_until(lambda: cluster.workers().get("a", {}).get("address") not in (None, before))
    assert cluster.client.submit(abs, future).result(30) == 1
    assert [drain["outcome"] for drain in sluice.dask.status(cluster.client)["drains"]] == [
        "complete"
    ]


def test_sigterm_to_the_whole_cluster_ends_it_at_once(cluster):
    add_with_nanny(cluster, "a", *spot(600))
    cluster.add("b", *spot(600))
    _futures = cluster.client.scatter([*range(10)])
    for process in cluster.processes.values():
        process.terminate()
    assert [cluster.processes[name].wait(60) for name in "ab"] == [0, 0]

"""The record of losses, on a Dask scheduler."""

import asyncio
import time

import numpy as np
from distributed import Client, wait
from loop_cluster import on_loop, until

SIZE = 1000


async def await_lost(c, keys):
    give_up_at = time.monotonic() + 30
    while True:
        losses = (await c.status())["losses"]
        lost = sorted(key for loss in losses for key in loss["lost_keys"])
        if lost == keys:
            return losses
        assert time.monotonic() < give_up_at, lost
        await asyncio.sleep(0.01)


def value():
    return np.ones(SIZE, np.uint8)


@on_loop
async def test_a_scattered_key_is_lost_until_it_is_scattered_again_or_released(c):
    a, b = await c.add("a b")
    x, y, z = await c.put(a, x=value(), y=value(), z=value())
    await c.scheduler.remove_worker(a.address, stimulus_id="test")
    [loss] = await await_lost(c, ["x", "y", "z"])
    assert (loss["lost_bytes"], loss["cause"]) == (3 * SIZE, "it went without notice")
    assert "a lost 3.0 KB in 3 objects" in (await c.status())._repr_html_()

    again = await c.put(b, x=value())
    await await_lost(c, ["y", "z"])
    y.release()
    await await_lost(c, ["z"])
    del x, z, again


@on_loop
async def test_a_key_is_lost_no_longer_once_its_client_has_gone(c):
    a, _ = await c.add("a b")
    async with Client(c.scheduler.address, asynchronous=True) as other:
        kept = await other.scatter({"x": value()}, workers=[a.address])
        await c.scheduler.remove_worker(a.address, stimulus_id="test")
        await await_lost(c, [*kept])
    await await_lost(c, [])


@on_loop
async def test_a_published_key_is_lost_until_it_is_unpublished_and_any_until_a_restart(c):
    a, _ = await c.add("a b")
    held = await c.put(a, y=value())
    async with Client(c.scheduler.address, asynchronous=True) as other:
        await other.publish_dataset(data=await other.scatter({"x": value()}, workers=[a.address]))
        await c.scheduler.remove_worker(a.address, stimulus_id="test")
    await until(lambda: other.id not in c.scheduler.clients)
    await await_lost(c, ["x", held.key])
    await c.client.unpublish_dataset("data")
    await await_lost(c, [held.key])
    await c.client.restart(wait_for_workers=False)
    await await_lost(c, [])


@on_loop
async def test_a_result_is_lost_until_it_is_computed_again_or_released(c):
    a = await c.add("a")
    first, second = (c.client.submit(value, key=key) for key in ("first", "second"))
    await wait([first, second])
    await c.scheduler.remove_worker(a.address, stimulus_id="test")
    await await_lost(c, ["first", "second"])
    second.release()
    await await_lost(c, ["first"])
    await c.add("b")
    await first
    await await_lost(c, [])


@on_loop
async def test_a_worker_that_closes_just_after_a_scatter_has_a_loss(c):
    a, _ = await c.add("a b")
    future = await c.put(a, x=value())
    await a.close()
    [loss] = await await_lost(c, [future.key])
    assert loss["worker"] == "a"


@on_loop
async def test_a_retirement_is_no_loss_and_a_drain_without_room_is(c):
    a, b = await c.add("a b")
    future = await c.put(a, x=value())
    await c.client.retire_workers([a.address])
    assert (await c.status())["losses"] == []
    [report] = await c.drain(b, within=0.2)
    await b.close()
    [loss] = await await_lost(c, [future.key])
    assert (loss["drain"], loss["cause"]) == (report["id"], "no worker had room")

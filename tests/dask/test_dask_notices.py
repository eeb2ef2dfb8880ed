"""What a platform says reaches Dask's scheduler."""

import asyncio
import time

from cloud_mocks import Aws, Azure
from loop_cluster import on_loop, until


async def until_status(c, condition):
    while not condition(await c.status()):
        await asyncio.sleep(0.05)


@on_loop
async def test_risk_hints_and_a_failing_notice_source_show_in_the_status(c):
    with Aws("vm-a") as cloud:
        await c.add("a", *cloud.flags)
        cloud.recommend_rebalance()
        await until_status(c, lambda status: any(w["at_risk"] for w in status["workers"]))
        cloud.fault = (503,)
        await until_status(c, lambda status: status["workers"][0]["cannot_see_notices"])
        status = await c.status()
    assert (status["workers"][0]["machine"], status["drains"]) == ("vm-a", [])


@on_loop
async def test_azure_is_acknowledged_once_the_data_has_moved(c):
    with Azure("vm-a") as cloud:
        a = await c.add("a", *cloud.flags, "--acknowledge")
        await c.add("b")
        x = await c.put(a, x=b"data")
        cloud.interrupt(time.time() + 3)
        await until(lambda: cloud.acknowledged)
        assert c.holders(x) == {"b"}

"""What a platform says reaches Dask's scheduler."""

import asyncio
import time

import pytest
from cloud_mocks import Aws, Azure
from loop_cluster import on_loop, until
from processes import SLUICE, wait_until

import sluice.dask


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


@pytest.mark.parametrize(
    ("flags", "place"),
    [
        ((), ("vm-a", "eu-west-1b")),
        (("--machine-id", "mine"), ("mine", "eu-west-1b")),
        (("--zone", "here"), ("vm-a", "here")),
    ],
)
def test_a_machine_id_that_comes_late_reaches_the_scheduler(in_process, flags, place):
    def places(status):
        return [(worker["machine"], worker["zone"]) for worker in status["workers"]]

    async def scenario(c):
        with Aws("vm-a") as cloud:
            cloud.fault = (503,)
            await c.add("a", *cloud.flags, *flags)
            assert places(await c.status()) != [place]
            cloud.fault = None
            await until_status(c, lambda status: places(status) == [place])

    in_process(scenario)


def test_four_workers_on_a_machine_make_the_requests_of_one_watcher(cluster):
    def workers():
        return sluice.dask.status(cluster.client)["workers"]

    cloud = cluster.enter_context(Azure("vm-a"))
    cluster.start("a", *SLUICE, *cloud.flags, "--nworkers", "4", nanny=True)
    cluster.join("a")
    wait_until(lambda: len(cluster.workers()) == 4 and len(workers()) == 4)
    assert {worker["machine"] for worker in workers()} == {"vm-a"}

    # One watcher asks once a second, so four would make these requests in two seconds.
    first = len(cloud.requests)
    wait_until(lambda: len(cloud.requests) > first + 8)
    assert cloud.requests[first + 8] - cloud.requests[first] > 6
    cloud.interrupt(time.time() + 100)
    wait_until(lambda: len(sluice.dask.status(cluster.client)["drains"]) == 4)
    assert not cloud.throttled

"""A replacement that has its leaver's name, as under the Kubernetes operator."""

import asyncio
import json
import time

import pytest
from distributed import get_worker
from loop_cluster import BlockedTask, notify, on_loop, until
from processes import spot, wait_until
from tornado.httpclient import AsyncHTTPClient

import sluice.dask
from sluice.dask.scheduler import _namesakes

API = {"distributed.scheduler.http.routes": ["distributed.http.scheduler.api"]}


async def names(c):
    return sorted(worker["name"] for worker in (await c.status())["workers"])


def listen(c, worker):
    """Marks the worker as spot-aware, without taking over the test's SIGTERM."""
    c.scheduler_plugin.members.by_address[worker.address].agent_info["spot_aware"] = True


async def hold(c, worker):
    """Gives a notice, and keeps the worker busy until the returned function is called."""
    task = BlockedTask(c.client, worker.address)
    c.callback(task.future.release)
    c.callback(task.end)
    await until(lambda: worker.state.executing)
    await sluice.dask.drain(c.client, worker.address, within=600, wait=False)
    return task.end


def where(*_):
    return get_worker().address


@pytest.mark.parametrize("nanny", [False, True])
@pytest.mark.parametrize("first", ["notice", "replacement"])
def test_the_replacement_joins_during_the_hold_and_gets_the_keys(cluster, nanny, first):
    cluster.add("a", *spot(600), nanny=nanny)
    if nanny:
        wait_until(lambda: "the nanny passes SIGTERM" in cluster.log("a"))
    futures = cluster.client.scatter([*range(20)])
    cluster.start("second", *spot(600), "--name", "a", nanny=nanny)
    if first == "notice":
        cluster.notify("a")
        wait_until(lambda: sluice.dask.status(cluster.client)["drains"])
    cluster.join("second")
    if first == "replacement":
        wait_until(lambda: "Starting Worker plugin sluice" in cluster.log("second"))
        wait_until(lambda: "waits for the notice" in cluster.log("scheduler"))
        cluster.notify("a")

    assert cluster.processes["a"].wait(60) == 0
    assert cluster.client.gather(futures) == [*range(20)]
    [report] = sluice.dask.status(cluster.client)["drains"]
    assert (report["worker"], report["outcome"], [*report["sent_to"]]) == ("a", "complete", ["a#2"])
    assert [*cluster.workers()] == ["a"]
    assert cluster.client.submit(abs, -1, workers=["a"]).result(30) == 1
    assert "a has" in cluster.log("a")
    assert "a has" not in cluster.log("second")


@pytest.mark.parametrize("is_spot_aware", [False, True])
def test_a_duplicate_of_a_worker_that_stays_is_refused(in_process, monkeypatch, is_spot_aware):
    monkeypatch.setattr(_namesakes, "_NOTICE_WAIT_SECONDS", 0.2 if is_spot_aware else 600)

    async def scenario(c):
        a = await c.add("a")
        if is_spot_aware:
            listen(c, a)
        with pytest.raises(RuntimeError) as refusal:
            await c.add("a")
        assert "name taken" in str(refusal.value.__cause__)
        assert c.scheduler.aliases == {"a": a.address}

    in_process(scenario)


@on_loop
async def test_of_two_that_wait_for_one_name_only_one_joins(c):
    a = await c.add("a")
    _x = await c.put(a, x=1)
    listen(c, a)
    joining = asyncio.gather(c.add("a"), c.add("a"), return_exceptions=True)
    await asyncio.sleep(1)
    notify(a, 600)
    assert sorted(type(one).__name__ for one in await joining) == ["RuntimeError", "Worker"]


@on_loop
async def test_a_replacement_that_is_evicted_during_the_first_hold_is_replaced_too(c):
    first = await c.add("a")
    x = await c.put(first, x=1)
    ends = [await hold(c, first)]
    second = await c.add("a")
    y = await c.put(second, y=2)
    ends.append(await hold(c, second))
    third = await c.add("a")
    assert await names(c) == ["a", "a#2", "a#3"]

    for end in ends:
        end()
    await until(lambda: [*c.scheduler.workers] == [third.address])
    assert await c.client.gather([x, y]) == [1, 2]
    reports = (await c.status())["drains"]
    assert {one["worker"]: one["outcome"] for one in reports} == {
        "a": "complete",
        "a#2": "complete",
    }
    assert c.scheduler.aliases == {"a": third.address}


@on_loop
async def test_both_stay_when_the_notice_is_withdrawn_and_either_can_go(c):
    first = await c.add("a")
    end = await hold(c, first)
    second = await c.add("a")
    await sluice.dask.cancel(c.client, "a")
    end()
    assert [one["state"] for one in (await c.status())["workers"]] == ["running"] * 2
    with pytest.raises(RuntimeError):
        await c.add("a")

    x = await c.client.scatter(1, workers=["a"])
    assert x.key in second.data
    [report] = await sluice.dask.drain(c.client, "a#2")
    assert (report["worker"], [*report["sent_to"]]) == ("a#2", ["a"])
    await until(lambda: len(c.scheduler.workers) == 1)
    assert await c.client.submit(where, x, workers=["a"]) == first.address


@on_loop
async def test_dasks_name_finds_the_replacement_once_the_leaver_has_gone(c):
    first, _ = await c.add("a b")
    end = await hold(c, first)
    await c.add("a")
    end()
    await until(lambda: first.address not in c.scheduler.workers)
    [report] = await sluice.dask.drain(c.client, "a")
    assert report["worker"] == "a#2"


@on_loop
async def test_a_task_that_is_restricted_to_the_name_follows_it(c):
    first, _ = await c.add("a b")
    blocker = BlockedTask(c.client, "b")
    by_name = c.client.submit(where, blocker.future, workers=["a"])
    end = await hold(c, first)
    second = await c.add("a")
    assert await c.client.submit(where, 1, workers=["a"]) == second.address

    end()
    await until(lambda: first.address not in c.scheduler.workers)
    blocker.end()
    assert await by_name == second.address


@on_loop
async def test_dask_can_remove_namesakes_without_the_plugin(c):
    first = await c.add("a")
    end = await hold(c, first)
    second = await c.add("a")
    await c.client.unregister_scheduler_plugin("sluice")
    await until(lambda: "sluice" not in c.scheduler.handlers)
    end()
    for worker in (first, second):
        assert await c.scheduler.remove_worker(worker.address, stimulus_id="test") == "OK"
    assert not c.scheduler.aliases


def test_a_client_can_restart_a_leaver_and_its_replacement(cluster):
    cluster.add("a", *spot(600), nanny=True)
    wait_until(lambda: "the nanny passes SIGTERM" in cluster.log("a"))
    _busy = cluster.client.submit(time.sleep, 600)
    wait_until(lambda: any(cluster.client.processing().values()))
    cluster.notify("a")
    cluster.start("second", *spot(600), "--name", "a", nanny=True)
    cluster.join("second")
    wait_until(lambda: len(sluice.dask.status(cluster.client)["workers"]) == 2)

    cluster.client.restart(timeout=60)
    assert cluster.processes["a"].wait(60) == 0
    assert cluster.client.submit(abs, -1, workers=["a"]).result(30) == 1


async def scale_down_by_http(c, n):
    url = f"http://127.0.0.1:{c.scheduler.http_server.port}/api/v1/retire_workers"
    answer = await AsyncHTTPClient().fetch(url, method="POST", body=json.dumps({"n": n}))
    return [worker["name"] for worker in json.loads(answer.body).values()]


async def scale_down_by_rpc(c, n):
    chosen = await c.client.scheduler.workers_to_close(n=n, attribute="name")
    await c.client.scheduler.retire_workers(names=chosen)
    return chosen


@pytest.mark.parametrize("scale_down", [scale_down_by_http, scale_down_by_rpc])
@pytest.mark.parametrize("n", [1, 3])
def test_the_operators_scale_down_gets_as_many_names_as_it_asks_for(in_process, scale_down, n):
    """These are the operator's calls. It then deletes the Deployment of each name."""

    async def scenario(c):
        a, b, *_ = await c.add("a b c d")
        futures = await c.client.scatter([*range(40)])
        ends = [await hold(c, a), await hold(c, b)]
        await c.add("a")
        assert c.scheduler.adaptive_target() <= 4

        chosen = await scale_down(c, n)
        assert len(chosen) == len({*chosen} & {*"abcd"}) == n
        assert "b" in chosen, "the leaver that has no replacement yet goes first"
        for end in ends:
            end()
        left = sorted({*"abcd"} - {*chosen})
        await until(lambda: sorted(ws.name for ws in c.scheduler.workers.values()) == left)
        assert await c.client.gather(futures) == [*range(40)]

    in_process(scenario, **API)


@on_loop
async def test_a_leaver_whose_deployment_is_deleted_already_is_not_chosen_again(c):
    a = await c.add("a")
    _x = await c.put(a, x=1)
    assert await scale_down_by_rpc(c, 1) == ("a",)
    await until(lambda: c.state(a).status.name == "running")
    end = await hold(c, a)
    await c.add("b")
    assert c.scheduler.workers_to_close(n=1, attribute="name") == ["b"]
    end()

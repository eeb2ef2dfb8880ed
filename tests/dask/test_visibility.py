"""What a user can see: the status, the doctor, the dashboard and the leaver's log."""

import asyncio
import json
import threading

import pytest
from distributed import Client, Scheduler, wait
from loop_cluster import LOOPBACK, on_loop, until
from processes import spot, wait_until
from tornado.httpclient import AsyncHTTPClient
from values import Model, floats
from web import PageFiles, fetch

import sluice.dask

MIB = 1 << 20


@on_loop
async def test_doctor_says_what_a_wave_would_lose_and_moves_nothing(c):
    spot_flags = spot(120)[2:]
    a, b = await c.add("a b", *spot_flags)
    steady = await c.add("steady")
    lock = c.client.submit(lambda: threading.Lock(), key="lock", workers=["a"])
    _futures = [
        await c.put(a, opaque=Model(floats(4 * MIB, 0))),
        await c.put(steady, own=floats(MIB, 0)),
        await c.client.scatter(floats(2 * MIB, 1), workers=["a", "b"], broadcast=True),
        await c.client.scatter(floats(8 * MIB, 2), workers=["b", "steady"], broadcast=True),
    ]
    c.scheduler.extensions["amm"].stop()
    await wait(lock)
    before = [{*worker.data} for worker in (a, b, steady)]

    forecast = await sluice.dask.doctor(c.client)
    assert forecast["unprotected"].keys() == {"steady"}
    assert [worker["name"] for worker in forecast["wave"]] == ["a", "b"]
    assert sum(worker["bytes"] for worker in forecast["wave"]) == pytest.approx(6 * MIB, rel=0.01)
    assert forecast["wave"][0]["immovable_keys"] == ["lock"]
    assert forecast["lost_bytes"] == c.scheduler.tasks["lock"].nbytes
    assert "it cannot move lock" in str(forecast)

    spill_rates = {member.name: member.spill_rate for member in c.scheduler_plugin.members}
    assert [name for name, rate in spill_rates.items() if rate] == ["steady"]

    everything = await sluice.dask.doctor(c.client, ["a", "b", "steady"])
    assert everything["lost_bytes"] == pytest.approx(15 * MIB, rel=0.01)
    unwarned = await sluice.dask.doctor(c.client, "steady")
    assert unwarned["lost_bytes"] == MIB
    assert [{*worker.data} for worker in (a, b, steady)] == before
    with pytest.raises(sluice.Error, match='named "nobody"'):
        await sluice.dask.doctor(c.client, "nobody")


@on_loop
async def test_the_status_is_a_dictionary_and_a_table_that_marks_unprotected_workers(c):
    a = await c.add("<a>", *spot(120)[2:])
    plain = await c.add("plain", preload=[], preload_argv=[])
    await until(lambda: c.scheduler_plugin.members.find("plain"))
    _futures = [await c.put(a, x=floats(MIB, 0)), await c.put(plain, y=floats(MIB, 0))]

    status = await c.status()
    assert json.loads(json.dumps(status)) == status
    protected, unprotected = status["workers"]
    assert (protected["cannot_see_notices"], protected["if_noticed_now"]["lost_bytes"]) == (None, 0)
    assert "without --spot-aware" in unprotected["cannot_see_notices"]
    assert unprotected["if_noticed_now"]["lost_bytes"] == MIB
    assert status._repr_html_().count("unprotected") == 1

    await c.drain(a)
    table = (await c.status())._repr_html_()
    assert all(f">{cell}</td>" in table for cell in ("&lt;a&gt;", "complete", "1.0 MB"))


@on_loop
async def test_a_worker_that_cannot_run_sluice_is_shown_as_unprotected(c):
    a = await c.add("a")
    c.scheduler_plugin.members._default_settings = sluice.dask._settings.Settings(ports=(1 << 20,))
    bare = await c.add("bare", preload=[], preload_argv=[])
    await until(lambda: c.scheduler_plugin.members.find("bare"))
    assert "Sluice cannot run on it" in (await sluice.dask.doctor(c.client))["unprotected"]["bare"]
    with pytest.raises(sluice.Error, match="cannot run on bare"):
        await c.drain(bare)

    x = await c.client.scatter(1, broadcast=True)
    assert (await c.drain(a))[0]["outcome"] == "complete"
    assert c.holders(x) == {"bare"}


@pytest.mark.parametrize("prefix", ["/", "/dask/"])
def test_the_dashboard_links_to_the_live_page(in_process, prefix):
    async def scenario(_):
        options = LOOPBACK | {"dashboard": True, "http_prefix": prefix}
        async with (
            Scheduler(port=0, **options) as scheduler,
            Client(scheduler.address, asynchronous=True) as client,
        ):
            await client.register_plugin(sluice.dask.Plugin())

            async def get(path):
                url = f"http://127.0.0.1:{scheduler.http_server.port}{prefix}{path}"
                return (await AsyncHTTPClient().fetch(url)).body.decode()

            assert '<a href="sluice">Sluice</a>' in await get("status")
            assert "<title>Sluice" in await get("sluice")
            assert json.loads(await get("sluice/api/status"))["workers"] == []

    in_process(scenario)


def test_the_dashboard_does_not_open_a_protected_page(in_process, tmp_path):
    files = PageFiles(tmp_path)

    async def scenario(_):
        async with (
            Scheduler(port=0, **LOOPBACK | {"dashboard": True}) as scheduler,
            Client(scheduler.address, asynchronous=True) as client,
        ):
            await client.register_plugin(sluice.dask.Plugin())
            url = f"http://127.0.0.1:{scheduler.http_server.port}/sluice/api/status"
            assert (await asyncio.to_thread(fetch, url)).status == 200
            unlisted = scheduler.plugins["sluice"].host.local_page_url()

            with pytest.raises(sluice.Error, match=r"http_token_file: .*No such file"):
                await sluice.dask.serve(client, "0", http_token_file=tmp_path / "absent")
            assert (await asyncio.to_thread(fetch, url)).status == 404
            with pytest.raises(ConnectionRefusedError):
                fetch(unlisted)

            page = await sluice.dask.serve(client, "0", **files.keywords)
            assert "<title>Sluice" in files.read(page)
            refusal = await asyncio.to_thread(fetch, url)
            assert refusal.status == 401
            assert refusal.headers["WWW-Authenticate"].startswith("Basic")
            reply = await asyncio.to_thread(fetch, url, Authorization=f"Bearer {files.token}")
            assert json.loads(reply.text)["workers"] == []
            assert float(reply.headers["Sluice-Time"]) > 0

    in_process(scenario)


def test_a_leavers_own_log_tells_of_its_notice_its_hold_and_its_result(cluster):
    cluster.add("a b", *spot(120))
    _future = cluster.client.scatter(floats(MIB, 0), workers=["a"])
    cluster.notify("a")
    wait_until(lambda: "a holds for up to" in cluster.log("a"))
    cluster.add("new")
    assert cluster.processes["a"].wait(60) == 0
    for line in ("a has notice from signal", "new has joined", "a saved 1.0 MB and lost nothing"):
        assert line in cluster.log("a")
    assert "drain 1" not in cluster.log("b")

"""Starting, signals and memory, on real processes."""

import os
import signal
import time

import numpy as np
import pytest
from metadata_service import MetadataService
from processes import SLUICE, spot, tls_cluster, wait_until

import sluice.dask

MIB = 1 << 20


def put(cluster, name, count=4, size=1000):
    values = [np.full(size, n, dtype=np.uint8) for n in range(count)]
    address = cluster.workers()[name]["address"]
    return [cluster.client.scatter(value, workers=[address], hash=False) for value in values]


def assert_intact(futures):
    for n, future in enumerate(futures):
        value = future.result()
        assert value.min() == value.max() == n


def on(cluster, name, function):
    address = cluster.workers()[name]["address"]
    return cluster.client.run(function, workers=[address])[address]


@pytest.mark.parametrize("to_group", [False, True])
def test_sigterm_drains_every_worker_under_a_nanny(cluster, to_group):
    cluster.start("a", "--nworkers", "2", *spot(4), nanny=True)
    cluster.join("a")
    cluster.add("b")  # without the preload, it is made a receiver all the same
    wait_until(lambda: len(cluster.workers()) == 3)
    wait_until(lambda: cluster.log("a").count("the nanny passes SIGTERM") == 2)
    held = [put(cluster, name) for name in ("a-0", "a-1")]

    (os.killpg if to_group else os.kill)(cluster.processes["a"].pid, signal.SIGTERM)
    assert cluster.processes["a"].wait(60) == 0
    drains = sluice.dask.status(cluster.client)["drains"]
    assert [(d["source"], d["outcome"]) for d in drains] == [("signal", "complete")] * 2
    for futures in held:
        assert_intact(futures)


def test_a_platforms_notice_with_settings_from_dasks_config(cluster):
    service = MetadataService("i-a")
    cluster.callback(service.close)
    config = {
        "DASK_SLUICE__SPOT_AWARE": "True",
        "DASK_SLUICE__NOTICE_SOURCE": "aws",
        "DASK_SLUICE__METADATA_URL": service.url,
        "DASK_SLUICE__HOLD": "'none'",
    }
    cluster.add("a", *SLUICE, env=config)
    cluster.add("b")
    futures = put(cluster, "a")
    assert sluice.dask.status(cluster.client)["workers"][0]["machine"] == "i-a"

    service.interrupt(int(time.time()) + 120)
    assert cluster.processes["a"].wait(60) == 0
    assert sluice.dask.status(cluster.client)["drains"][0]["source"] == "aws"
    assert_intact(futures)


def test_register_plugin_protects_a_running_cluster_and_later_workers(cluster):
    cluster.add("a", nanny=True)
    with pytest.raises(sluice.Error, match="not running"):
        sluice.dask.status(cluster.client)
    futures = put(cluster, "a")
    plugin = sluice.dask.Plugin(spot_aware=True, notice_source="signal", grace=60)
    cluster.client.register_plugin(plugin)
    wait_until(lambda: "the nanny passes SIGTERM" in cluster.log("a"))

    for leaver, replacement in ("ab", "bc"):
        wait_until(lambda: "taking SIGTERM" in cluster.log(leaver))  # noqa: B023
        cluster.notify(leaver)
        cluster.add(replacement)
        assert cluster.processes[leaver].wait(60) == 0
    assert_intact(futures)


@pytest.mark.parametrize(
    ("flags", "options", "reason"),
    [
        ((*spot(5), "--grace", "soon"), {}, "grace: "),
        ((*SLUICE, "--grace", "5s"), {}, "grace: it needs spot_aware"),
        (spot(5), {"env": {"DASK_SLUICE__GRAZE": "5s"}}, "did you mean grace"),
        ((*SLUICE, "--park-size", "1GB"), {"memory": "0", "nanny": True}, "must be able to spill"),
    ],
)
def test_a_worker_that_cannot_be_protected_refuses_to_join(cluster, flags, options, reason):
    cluster.start("a", *flags, **options)
    cluster.join("a")
    assert cluster.processes["a"].wait(60) != 0
    assert reason in cluster.log("a")
    assert "Register worker" not in cluster.log("scheduler")


def test_with_tls_the_port_is_encrypted_too(tmp_path):
    def ping_in_the_clear(dask_scheduler):
        import json
        import select

        from sluice import _native

        welcome = json.loads(dask_scheduler.handlers["sluice"]("hello", '{"protocol": 1}'))
        mailbox = _native.Mailbox()
        engine = _native.Engine(mailbox, ("127.0.0.1", 0), welcome["result"]["secret"], False)
        port = dask_scheduler.plugins["sluice"].members.named("b").agent_info["port"]
        engine.send(1, ("127.0.0.1", port), [[b"?"]])
        while select.select([mailbox], [], [], 30)[0]:
            for message in mailbox.take():
                if isinstance(message, _native.Sent):
                    return message.error and message.error.code

    with tls_cluster(tmp_path) as cluster:
        cluster.add("a b", *SLUICE)
        futures = put(cluster, "a", size=MIB)
        sluice.dask.drain(cluster.client, "a")
        assert_intact(futures)
        assert "over Dask's comms" not in cluster.log("a")
        assert cluster.client.run_on_scheduler(ping_in_the_clear) == "protocol"


def test_a_receiver_gives_back_the_memory_of_released_keys(cluster):
    cluster.add("a b", *SLUICE)
    # Once a process has freed a block this large, glibc keeps smaller ones in its heaps.
    cluster.client.run(lambda: np.ones(30 * MIB, dtype=np.uint8).size)
    futures = put(cluster, "a", count=24, size=MIB) + put(cluster, "a", count=8, size=5 * MIB)
    sluice.dask.drain(cluster.client, "a")

    def resident():
        sizes = cluster.client.run(lambda dask_worker: dask_worker.monitor.get_process_memory())
        return sum(sizes.values())

    full = resident()
    del futures[::2]
    wait_until(lambda: full - resident() > 28 * MIB, seconds=10)
    assert all((future.result() % 2 == 1).all() for future in futures)


def test_a_small_receiver_spills_and_neither_pauses_nor_dies(cluster):
    cluster.add("a", *SLUICE, memory="4GiB")
    cluster.add("b", *SLUICE, memory="300MiB", nanny=True)
    futures = put(cluster, "a", count=60, size=8 * MIB)

    [report] = sluice.dask.drain(cluster.client, "a")
    assert report["outcome"] == "complete"
    assert on(cluster, "b", lambda dask_worker: len(dask_worker.data.disk)) >= 30
    assert "Pausing" not in cluster.log("b")
    assert "Restarting" not in cluster.log("b")
    assert_intact(futures)

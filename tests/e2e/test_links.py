"""Drains over shaped links."""

import time

from fleet import MIB
from network import LOSSLESS_QUEUE


def test_a_drain_crosses_the_link_once(network, shaped_fleet):
    leaver = network.add_host(megabits=400)
    shaped_fleet.add_worker("a", 32, host=leaver)
    shaped_fleet.add_worker("b", 32, host=network.add_host(megabits=400))
    shaped_fleet.fill("a", 16)
    leaver.shape(megabits=200)

    shaped_fleet.run("drain", "a", "--wait")
    sent, _ = leaver.traffic()
    assert 16 * MIB < sent < 32 * MIB
    assert shaped_fleet.read_back() == shaped_fleet.stored


def test_data_that_compresses_crosses_a_slow_link_smaller(network, shaped_fleet):
    leaver = network.add_host()
    shaped_fleet.add_worker("a", 64, host=leaver)
    shaped_fleet.add_worker("b", 64, host=network.add_host(megabits=100))
    noise = shaped_fleet.random.randbytes
    sizes = [8 * MIB] * 3 + [20_000] * 1200
    shaped_fleet.put(
        {str(i): noise(500) * (n // 500) for i, n in enumerate(sizes)}, "--worker", "a"
    )
    leaver.shape(megabits=100)

    shaped_fleet.run("drain", "a", "--wait")
    sent, _ = leaver.traffic()
    assert sent < sum(sizes) / 2
    assert shaped_fleet.read_back() == shaped_fleet.stored


def test_a_link_that_halves_in_the_hold_moves_the_start_and_loses_nothing(
    network, start_shaped_fleet
):
    fleet = start_shaped_fleet("--hold", "latest", "--margin", "3s")
    leaver = network.add_host()
    fleet.add_worker("a", 64, host=leaver)
    fleet.add_worker("b", 64, host=network.add_host())
    fleet.fill("a", 32)
    for host in network.hosts:
        host.shape(megabits=100, queue=LOSSLESS_QUEUE)

    deadline = time.time() + 18
    fleet.run("drain", "a", "--within", "18s")
    fleet.kill_at("a", deadline)
    time.sleep(1.5)
    planned = fleet.workers()["a"]["starts_at"]
    leaver.shape(megabits=50, queue=LOSSLESS_QUEUE)

    report = fleet.wait_for_report("a")
    # The budget allows one check, shortly before the planned start. The 24 MiB that are left then
    # take 2 s at the old rate, and 4 s at the new one.
    assert report["first_byte_at"] < planned
    assert report["estimated_seconds"] > 3
    assert report["outcome"] == "complete"
    assert fleet.read_back() == fleet.stored

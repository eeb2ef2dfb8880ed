"""Whatever goes wrong on the way to the store, what is reported as saved can be read."""

import random
import signal
import subprocess
import time

import pytest
from fleet import MIB, pause, wait_until
from parked import ON_SIGTERM, fill_and_park, kill_all


def saved(fleet, report):
    return {key: digest for key, digest in fleet.stored.items() if key not in report["lost_keys"]}


def fill_with_all_sizes(fleet, name):
    fleet.fill(name, 6, 3 * MIB)
    fleet.put({"large": random.Random(2).randbytes(41 * MIB), "tiny": b"t"}, "--worker", name)


@pytest.mark.parametrize("fault", ["503", "cut", "lose", "flip"])
def test_a_third_of_all_requests_fail(start_fleet, proxy, minio, segments, prefix, fault):
    fleet = start_fleet(env=proxy.env)
    fleet.add_worker("a", 128)
    fill_with_all_sizes(fleet, "a")
    dice = random.Random(1)
    # Only uploads are changed on the way, since reads have a test of their own.
    is_exposed = lambda request: fault != "flip" or request.method == "PUT"  # noqa: E731
    proxy.fault = lambda request: fault if is_exposed(request) and dice.random() < 1 / 3 else None
    fleet.run("drain", "a", "--within", "20s", "--wait")
    assert fleet.read_back() == fleet.stored
    fleet.add_worker("b", 128)
    wait_until(lambda: not segments() and not minio.unfinished_uploads(prefix), 60)
    assert fleet.read_back() == fleet.stored


def test_a_read_that_is_damaged_on_the_way_is_repeated(start_fleet, proxy):
    fleet = start_fleet(env=proxy.env)
    fill_and_park(fleet, 1, 1000, memory=8)
    faults = iter(["flip"])
    proxy.fault = lambda request: next(faults, None) if "range" in request.headers else None
    assert fleet.read_back() == fleet.stored
    assert next(faults, "used") == "used"


def test_an_index_that_is_damaged_on_the_way_is_read_again(start_fleet, proxy):
    old = start_fleet()
    fill_and_park(old, 1, 1000, memory=8)
    old.coordinator.terminate()
    old.coordinator.wait()
    faults = iter(["flip"])
    is_index = lambda request: "range" in request.headers and ".upload" not in request.target  # noqa: E731
    proxy.fault = lambda request: next(faults, None) if is_index(request) else None
    assert start_fleet(env=proxy.env).read_back() == old.stored


def test_a_leaver_that_is_killed_mid_upload_leaves_nothing_behind(
    start_fleet, proxy, minio, segments, prefix
):
    fleet = start_fleet(env=proxy.env)
    worker = fleet.add_worker("a", 128, *ON_SIGTERM)
    fill_with_all_sizes(fleet, "a")
    proxy.fault = lambda request: "hang" if "partNumber=3" in request.target else None
    worker.terminate()
    wait_until(lambda: any("partNumber=3" in request.target for request in proxy.requests))
    wait_until(lambda: fleet.workers()["bucket"]["objects"] > 0)
    worker.kill()
    assert minio.unfinished_uploads(prefix)
    assert "large" in fleet.wait_for_report("a")["lost_keys"]

    wait_until(lambda: not minio.unfinished_uploads(prefix), 40)
    kept = saved(fleet, fleet.drain_of("a"))
    assert kept
    assert fleet.read_back(lost=fleet.drain_of("a")["lost_keys"]) == kept
    fleet.run("rm", *kept)
    wait_until(lambda: not segments())


def test_a_slow_upload_is_not_taken_for_a_dead_one(start_fleet, shaped):
    """The upload takes 26 s, and the prefix's new owner knows of it only from its marker."""
    fleet = start_fleet(**shaped.fleet_options)
    host = shaped.network.add_host()
    worker = fleet.add_worker("a", 128, *ON_SIGTERM, host=host)
    fleet.fill("a", 1, 30 * MIB)
    host.shape(10)
    fleet.coordinator.kill()
    worker.terminate()
    new = start_fleet(**shaped.fleet_options)
    assert worker.wait(70) == 0
    wait_until(lambda: new.workers()["bucket"]["objects"] == 1)
    assert new.read_back() == fleet.stored
    assert host.traffic()[0] < 1.3 * 30 * MIB


@pytest.mark.parametrize("fault", ["503", "hang"])
def test_a_store_that_comes_back_in_time_gets_everything(start_fleet, proxy, fault):
    fleet = start_fleet(env=proxy.env)
    worker = fleet.add_worker("a", 64, *ON_SIGTERM)
    fleet.fill("a", 16)
    back_at = time.monotonic() + 6
    proxy.fault = lambda _: fault if time.monotonic() < back_at else None
    worker.terminate()
    wait_until(lambda: fleet.workers()["bucket"]["objects"] == 16)
    kill_all(fleet)
    assert start_fleet().read_back() == fleet.stored


def test_a_store_that_stays_down_sends_the_data_elsewhere_or_is_reported(
    start_fleet, proxy, tmp_path
):
    fleet = start_fleet("--park-dir", tmp_path / "disk", "--park-size", "4MiB", env=proxy.env)
    fleet.add_spot_worker("a", 64)
    fleet.fill("a", 6)
    proxy.fault = lambda _: "503"
    fleet.interrupt("a", int(time.time()) + 12)
    report = fleet.wait_for_report("a")
    assert (report["sent_to"], report["lost_objects"]) == ({"parking": 4 * MIB}, 2)
    assert "503 SlowDown" in report["lost_because"]
    wait_until(lambda: "a" not in fleet.workers())
    assert fleet.read_back(lost=report["lost_keys"]) == saved(fleet, report)


def test_reads_and_removals_say_that_the_store_is_down(start_fleet, proxy, segments):
    fleet = start_fleet(env=proxy.env)
    fill_and_park(fleet, 2, 1000, memory=8)
    proxy.fault = lambda _: "503"
    assert "503 SlowDown" in wait_until(lambda: fleet.workers()["bucket"]["cannot_use_bucket"])
    assert "the coordinator cannot use the bucket" in fleet.run("status").stdout
    assert "may come back in a new fleet" in fleet.run("rm", "a-0000", status=1).stderr
    assert (
        "503 SlowDown" in fleet.run("get", "a-0001", "--to", fleet.folder / "out", status=1).stderr
    )
    fleet.add_worker("b", 8)
    fleet.put({"a-0001": b"newer"})
    proxy.fault = lambda _: None
    wait_until(lambda: not segments() and not fleet.workers()["bucket"]["cannot_use_bucket"])


def test_a_get_that_waits_for_the_store_can_be_interrupted(start_fleet, proxy):
    fleet = start_fleet(env=proxy.env)
    fill_and_park(fleet, 1, 1000, memory=8)
    del proxy.requests[:]
    proxy.fault = lambda request: "hang" if "range" in request.headers else None
    get = fleet.spawn("get", "--to", fleet.folder / "out", stderr=subprocess.PIPE)
    wait_until(lambda: any("range" in request.headers for request in proxy.requests))
    get.terminate()
    assert (get.stderr.read(), get.wait()) == ("sluice: interrupted\n", 1)


def test_a_paused_owner_deletes_nothing_of_the_fleet_that_took_over(start_fleet, segments):
    old = start_fleet()
    fill_and_park(old, 4, memory=64)
    old.add_worker("b", 64)
    pause(old.coordinator)
    new = start_fleet()
    before = segments()
    old.coordinator.send_signal(signal.SIGCONT)
    wait_until(lambda: "bucket" not in old.workers())
    assert segments() == before
    assert new.read_back() == old.stored

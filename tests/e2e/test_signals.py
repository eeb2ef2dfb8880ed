import re
import signal
import time

import pytest
from fleet import MIB, wait_until


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_plain_worker_drains_at_once_and_exits(fleet, number):
    worker = fleet.add_worker("a", 32)
    fleet.add_worker("b", 32)
    fleet.fill("a", 8)
    worker.send_signal(number)
    assert worker.wait(10) == 0
    assert fleet.wait_for_report("a")["deadline"] is None
    assert fleet.read_back() == fleet.stored


def test_a_spot_aware_worker_takes_sigterm_as_one_notice(fleet):
    worker = fleet.add_worker("a", 32, "--spot-aware", "--notice-source", "signal", "--grace", "8s")
    fleet.add_worker("b", 32)
    fleet.fill("a", 8)
    worker.terminate()
    fleet.kill_at("a", time.time() + 8)
    fleet.wait_for_state("a", "holding")
    first = fleet.drain_of("a")
    time.sleep(2)
    worker.terminate()

    assert worker.wait(15) == 0
    drain = fleet.wait_for_report("a")
    assert drain["source"] == "signal"
    assert drain["deadline"] == pytest.approx(first["deadline"], abs=0.1)
    assert drain["deadline"] - drain["noticed_at"] == pytest.approx(8, abs=1)
    assert drain["first_byte_at"] - drain["noticed_at"] > 3
    assert fleet.read_back() == fleet.stored


def test_a_worker_that_is_killed_long_before_its_grace_is_over_loses_nothing(fleet):
    worker = fleet.add_worker("a", 64, "--spot-aware", "--notice-source", "signal", "--grace", "2m")
    fleet.add_worker("b", 64)
    fleet.fill("a", 32)
    worker.terminate()
    wait_until(lambda: (fleet.drain_of("a") or {}).get("copied_early_bytes") == 32 * MIB)
    assert fleet.workers()["a"]["state"] == "holding"
    assert re.search(r"signal +assumed +running +33\.6 MB", fleet.run("status").stdout)
    assert "(assumed deadline; 33.6 MB of 33.6 MB safe)" in fleet.run("why", "a").stdout

    worker.kill()
    drain = fleet.wait_for_report("a")
    assert (drain["outcome"], drain["sent_to"]) == ("complete", {"b": 32 * MIB})
    assert fleet.read_back() == fleet.stored


def test_a_second_sigint_quits_a_drain_that_has_no_room(fleet):
    worker = fleet.add_worker("a", 32)
    fleet.fill("a", 1)
    worker.send_signal(signal.SIGINT)
    fleet.wait_for_state("a", "draining")
    worker.send_signal(signal.SIGINT)
    assert worker.wait(10) == 1
    assert fleet.wait_for_report("a")["lost_keys"] == ["a-0000"]


def test_a_killed_worker_leaves_the_list_within_a_second(fleet):
    worker = fleet.add_worker("a", 32)
    assert list(fleet.workers()) == ["a"]
    worker.kill()
    worker.wait()
    wait_until(lambda: not fleet.workers(), seconds=1)

import os
import secrets
import time

import pytest
from churn import CHURNS, MIB, Churn, bound
from faults import restart_coordinator
from fleet import wait_until

from sluice import Client

LIMIT_MIB = 96


def resident(process, field):
    """Returns 0 for a process that has just exited."""
    with open(f"/proc/{process.pid}/status") as status:
        return sum(int(row.split()[1]) * 1024 for row in status if row.startswith(field))


@pytest.mark.parametrize("name", CHURNS)
def test_resident_memory_stays_within_the_bound(fleet, name):
    first = fleet.add_worker("first", LIMIT_MIB)
    churn = Churn(fleet.address, LIMIT_MIB * MIB)
    CHURNS[name](churn)
    assert resident(first, "VmHWM") <= bound(churn.limit)

    second = fleet.add_worker("second", LIMIT_MIB)
    fleet.run("drain", "first", "--wait")
    assert resident(second, "VmHWM") <= bound(churn.limit)
    churn.check(list(churn.objects))
    churn.remove(churn.sample(0.9))
    wait_until(lambda: resident(second, "VmRSS") < bound(churn.limit) / 2)


def test_many_objects_keep_the_bound_in_a_drain_and_when_the_coordinator_restarts(fleet):
    first = fleet.add_worker("first", 64)
    churn = Churn(fleet.address, 64 * MIB)
    churn.fill(320)
    second = fleet.add_worker("second", 64)
    peak = resident(first, "VmHWM")
    fleet.run("drain", "first")
    while first.poll() is None:
        peak = max(peak, resident(first, "VmHWM"))
        time.sleep(0.01)
    assert peak <= bound(churn.limit)

    restart_coordinator(fleet)
    wait_until(lambda: sum(w["objects"] for w in fleet.status()["workers"]) == len(churn.objects))
    assert resident(second, "VmHWM") <= bound(churn.limit)


def test_many_clients_with_tls_keep_the_bound(start_fleet, tmp_path):
    (tmp_path / "secret").write_text(secret := secrets.token_hex())
    fleet = start_fleet(env={"SLUICE_SECRET_FILE": str(tmp_path / "secret")})
    worker = fleet.add_worker("a", 32)
    value = os.urandom(300_000)
    clients = [Client(fleet.address, secret=secret) for _ in range(100)]
    for key, client in enumerate(clients):
        client.put(str(key), value)
        assert client.get(str(key)) == value
    assert resident(worker, "VmHWM") <= bound(32 * MIB)


def test_records_that_pass_the_bound_get_a_warning_and_are_kept(fleet, tmp_path):
    log = tmp_path / "log"
    with log.open("w") as stderr:
        fleet.spawn("worker", "--name", "a", "--memory", "2000B", stderr=stderr).stdout.readline()
    churn = Churn(fleet.address, 2000)
    churn.fill(1, key_bytes=4096)
    wait_until(lambda: "the keys and records of" in log.read_text())
    assert len(churn.objects) == 2000
    churn.check(list(churn.objects))

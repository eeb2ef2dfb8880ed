import pytest
from churn import CHURNS, MIB, Churn, bound
from fleet import wait_until

LIMIT_MIB = 96


def resident(process, field):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(row.split()[1]) * 1024 for row in status if row.startswith(field))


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


def test_records_that_pass_the_bound_get_a_warning_and_are_kept(fleet, tmp_path):
    log = tmp_path / "log"
    with log.open("w") as stderr:
        fleet.spawn("worker", "--name", "a", "--memory", "2000B", stderr=stderr).stdout.readline()
    churn = Churn(fleet.address, 2000)
    churn.fill(1, key_bytes=4096)
    wait_until(lambda: "the keys and records of" in log.read_text())
    assert len(churn.objects) == 2000
    churn.check(list(churn.objects))

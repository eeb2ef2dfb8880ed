import signal
import time

import pytest
from cloud_mocks import NOTICES, Alibaba, Aws, Azure, Gcp
from fleet import pause, wait_until

CLOUDS = (Aws, Gcp, Azure, Alibaba)
SIGNALS_ONLY = ("--spot-aware", "--notice-source", "signal")


def start_on(fleet, kind, name, *flags):
    cloud = fleet.enter_context(kind(f"vm-{name}"))
    fleet.add_worker(name, 32, *cloud.flags, *flags)
    if kind is Gcp:
        wait_until(lambda: len(cloud.long_polls) == 2)
    return cloud


def deadline_of(fleet, name):
    return wait_until(lambda: (fleet.drain_of(name) or {}).get("deadline"))


def blind(fleet):
    return {name for name, worker in fleet.workers().items() if worker["cannot_see_notices"]}


def job_without_scontrol(end, empty_folder):
    return {"SLURM_JOB_ID": "7", "SLURM_JOB_END_TIME": str(end), "PATH": str(empty_folder)}


@pytest.fixture
def fleet(start_fleet):
    """Has a worker with room, and proxy variables that lead nowhere."""
    nowhere = "http://127.0.0.1:1"
    fleet = start_fleet("--hold", "latest", env={"http_proxy": nowhere, "HTTP_PROXY": nowhere})
    fleet.add_worker("home", 256)
    return fleet


def test_every_source_of_every_cloud_is_heard_with_its_deadline(fleet):
    clouds = {n: start_on(fleet, kind, n, "--grace", "100s") for n, (kind, _) in NOTICES.items()}
    for name in clouds:
        fleet.fill(name, 1)
    clouds["aws"].expire_token()
    clouds["alibaba"].expire_token()
    deadline = time.time() + 100
    for name, (_, trigger) in NOTICES.items():
        trigger(clouds[name], deadline)

    for name in clouds:
        assert deadline_of(fleet, name) == pytest.approx(deadline, abs=5), name
        assert fleet.drain_of(name)["source"] == name
        assert fleet.workers()[name]["machine"] == f"vm-{name}"
    assert not clouds["azure"].throttled


def test_gcp_does_not_hold_by_default(fleet):
    cloud = start_on(fleet, Gcp, "a")
    fleet.fill("a", 4)
    cloud.interrupt(None)
    assert fleet.processes["a"].wait(15) == 0
    assert fleet.wait_for_report("a")["outcome"] == "complete"
    assert fleet.read_back() == fleet.stored


def test_a_vanished_azure_event_cancels_the_drain(fleet):
    cloud = start_on(fleet, Azure, "a")
    fleet.fill("a", 1)
    cloud.interrupt(time.time() + 600)
    fleet.wait_for_state("a", "holding")
    cloud.events = []
    assert fleet.wait_for_report("a")["outcome"] == "cancelled"


def test_azure_is_acknowledged_by_the_last_worker_of_the_last_vm(fleet):
    first = start_on(fleet, Azure, "a", "--acknowledge")
    second = start_on(fleet, Azure, "b", "--acknowledge")
    fleet.add_worker("b2", 32, *second.flags, "--acknowledge")
    for name in ("a", "b", "b2"):
        fleet.fill(name, 1)
    first.interrupt(time.time() + 600, "vm-b")
    second.interrupt(time.time() + 600, "vm-a")
    for name in ("a", "b", "b2"):
        fleet.wait_for_state(name, "holding")
    for name in ("a", "b", "b2"):
        assert first.acknowledged + second.acknowledged == []
        fleet.run("drain", name)
        assert fleet.processes[name].wait(15) == 0
    assert second.acknowledged == ["event-1"]


def test_a_rebalance_hint_retires_nobody_but_is_avoided(fleet):
    start_on(fleet, Aws, "risky").recommend_rebalance()
    eager = start_on(fleet, Aws, "eager", "--drain-on-risk")
    fleet.fill("eager", 8)
    wait_until(lambda: fleet.workers()["risky"]["at_risk"])
    eager.recommend_rebalance()
    assert list(fleet.wait_for_report("eager")["sent_to"]) == ["home"]
    assert fleet.workers()["risky"]["state"] == "running"
    assert "risky is at risk" in fleet.run("status").stdout


def test_a_broken_service_shows_as_blind_and_starts_no_drain(fleet):
    faults = [(503,), (429,), (200, "<html>TRUE</html>"), (200, "x" * 10**6), "truncated", "hang"]
    cases = [(kind, fault) for kind in CLOUDS for fault in faults]
    clouds = {}
    for index, (kind, fault) in enumerate(cases):
        cloud = clouds[f"{kind.source}-{index}"] = fleet.enter_context(kind(f"vm-{index}"))
        cloud.fault = fault
    for name, cloud in clouds.items():
        fleet.add_worker(name, 1, *cloud.flags, "--machine-id", name)
    wait_until(lambda: blind(fleet) == set(clouds))
    assert "aws-0 cannot see notices from aws" in fleet.run("status").stdout

    for cloud in clouds.values():
        cloud.fault = None
    wait_until(lambda: not blind(fleet))
    assert set(fleet.workers()) == {"home", *clouds}
    assert fleet.status()["drains"] == []


def test_a_machine_has_one_watcher_that_outlives_any_of_its_workers(fleet):
    cloud = start_on(fleet, Azure, "first")
    others = [f"w{index}" for index in range(7)]
    for name in others:
        fleet.add_worker(name, 32, *cloud.flags)
        fleet.fill(name, 1)
    assert {fleet.workers()[name]["machine"] for name in others} == {"vm-first"}
    fleet.processes["first"].kill()
    polls = len(cloud.requests)
    wait_until(lambda: len(cloud.requests) >= polls + 4)
    deadline = time.time() + 100
    cloud.interrupt(deadline)
    for name in others:
        assert deadline_of(fleet, name) == pytest.approx(deadline, abs=5)
    assert not cloud.throttled


def test_a_stopped_watcher_hides_no_notice(fleet):
    cloud = start_on(fleet, Aws, "first")
    fleet.add_worker("a", 32, *cloud.flags)
    fleet.fill("a", 1)
    pause(fleet.processes["first"])
    deadline = time.time() + 100
    cloud.interrupt(deadline)
    assert deadline_of(fleet, "a") == pytest.approx(deadline, abs=5)


def test_a_machine_id_that_comes_late_reaches_the_coordinator(fleet):
    cloud = fleet.enter_context(Aws("vm-a"))
    cloud.fault = (503,)
    fleet.add_worker("a", 32, *cloud.flags)
    fleet.add_worker("named", 32, *cloud.flags, "--machine-id", "mine")
    fleet.add_worker("zoned", 32, *cloud.flags, "--zone", "here")
    assert not fleet.workers()["a"]["machine"]
    cloud.fault = None

    def places():
        return {name: (one["machine"], one["zone"]) for name, one in fleet.workers().items()}

    expected = {
        "a": ("vm-a", "eu-west-1b"),
        "named": ("mine", "eu-west-1b"),
        "zoned": ("vm-a", "here"),
    }
    wait_until(lambda: expected.items() <= places().items())


def test_an_event_that_outlasts_its_reboot_leaves_the_new_worker_running(fleet):
    aws, azure = fleet.enter_context(Aws("vm-aws")), fleet.enter_context(Azure("vm-azure"))
    aws.retire(time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) - 60)
    azure.interrupt(time.time())
    azure.events[0] |= {"EventType": "Reboot", "EventStatus": "Started", "NotBefore": ""}
    for cloud in (aws, azure):
        fleet.add_worker(cloud.source, 32, *cloud.flags)
        wait_until(lambda name=cloud.source: fleet.workers()[name]["at_risk"])
    aws.items.pop("events/maintenance/scheduled")
    azure.events = []
    wait_until(lambda: not any(worker["at_risk"] for worker in fleet.workers().values()))
    assert (set(fleet.workers()), fleet.status()["drains"]) == ({"home", "aws", "azure"}, [])


def test_sigterm_has_a_length_of_its_own(fleet):
    worker = fleet.add_worker("a", 32, *SIGNALS_ONLY, "--grace", "10m", "--sigterm-grace", "100s")
    fleet.fill("a", 1)
    worker.terminate()
    assert deadline_of(fleet, "a") == pytest.approx(time.time() + 100, abs=10)


def test_a_slurm_job_drains_before_its_end(fleet, tmp_path):
    end = int(time.time()) + 6
    fleet.env |= job_without_scontrol(end, tmp_path)
    worker = fleet.add_worker("a", 32, *SIGNALS_ONLY)
    assert worker.wait(30) == 0
    drain = fleet.wait_for_report("a")
    assert (drain["source"], drain["deadline"]) == ("slurm", pytest.approx(end, abs=2))


def test_slurms_advance_signal_has_the_jobs_end_for_its_deadline(fleet, tmp_path):
    end = int(time.time()) + 300
    fleet.env |= job_without_scontrol(end, tmp_path)
    worker = fleet.add_worker("a", 32, *SIGNALS_ONLY, "--notice-signal", "USR1")
    fleet.fill("a", 1)
    worker.send_signal(signal.SIGUSR1)
    assert deadline_of(fleet, "a") == pytest.approx(end, abs=2)


def test_a_notice_file_stands_until_it_is_removed(fleet, tmp_path):
    file = tmp_path / "going"
    fleet.add_worker("a", 32, *SIGNALS_ONLY, "--notice-file", file, "--grace", "5m")
    fleet.fill("a", 1)
    file.touch()
    assert deadline_of(fleet, "a") == pytest.approx(time.time() + 300, abs=10)
    file.unlink()
    assert fleet.wait_for_report("a")["outcome"] == "cancelled"


def test_prestop_returns_when_the_data_is_safe(fleet):
    fleet.env |= {"SLUICE_NAME": "a", "SLUICE_GRACE": "3s"}
    fleet.add_worker("a", 32, *SIGNALS_ONLY)
    fleet.fill("a", 4)
    fleet.run("prestop", status=0)
    drain = fleet.drain_of("a")
    assert (drain["outcome"], drain["deadline_is_firm"]) == ("complete", False)
    assert fleet.read_back() == fleet.stored
    assert "nothing to drain" in fleet.run("prestop").stdout


def test_doctor_says_how_much_could_be_saved_and_joins_nothing(fleet):
    cloud = fleet.enter_context(Aws("vm-a"))
    report = fleet.run("doctor", *cloud.flags).stdout
    assert "268.0 MB could be saved within a notice of 120.0 s" in report
    assert report.endswith("\nready\n")
    assert (list(fleet.workers()), fleet.status()["drains"]) == (["home"], [])


def test_doctor_believes_no_more_than_the_coordinators_max_bandwidth(start_fleet):
    fleet = start_fleet("--max-bandwidth", "1MB/s", "--margin", "4s", "--safety-factor", "2")
    fleet.add_worker("home", 256)
    report = fleet.run("doctor", *SIGNALS_ONLY, "--grace", "25s").stdout
    assert "10.0 MB could be saved within a notice of 25.0 s; --max-bandwidth is 1.0 MB/s" in report


def test_doctor_does_not_probe_during_a_hold(fleet):
    fleet.add_worker("a", 32)
    fleet.fill("a", 1)
    fleet.run("drain", "a", "--within", "10m")
    assert "not probed" in fleet.run("doctor", *SIGNALS_ONLY).stdout
    assert fleet.workers()["a"]["state"] == "holding"


def test_doctor_names_a_remedy_for_each_failure(fleet):
    cloud = fleet.enter_context(Aws("vm-a"))
    cloud.fault = "hang"
    fleet.add_worker("walled", 32, "--advertise", "127.0.0.1:1")
    report = fleet.run("doctor", *cloud.flags, status=1).stdout
    assert "cannot see notices from aws" in report
    assert "hop limit of 2" in report
    assert "walled at 127.0.0.1:1 cannot be reached" in report
    report = fleet.run("doctor", *SIGNALS_ONLY, "--coordinator", "127.0.0.1:1", status=1).stdout
    assert "remedy: check --coordinator" in report


def test_the_coordinators_machine_never_counts_as_drained(start_fleet):
    fleet = start_fleet("--machine-id", "head")
    for name in ("head", "other"):
        fleet.add_worker(name, 1, "--machine-id", name)
    fleet.run("drain", "head", "other", "--wait")
    assert fleet.status()["drained_machines"] == ["other"]

"""The recipe of docs/slurm.md for native workers."""

import signal
import time

import pytest
from fleet import Fleet, pause, wait_until
from manual import example, replaced


@pytest.fixture
def fleet(slurm, tmp_path):
    """It has one worker outside Slurm."""
    secret = slurm.folder / "fleet.secret"
    secret.write_text("a secret of the test\n")
    secret.chmod(0o600)
    with Fleet(tmp_path, env={"SLUICE_SECRET_FILE": str(secret)}) as fleet:
        fleet.add_worker("stays", 256)
        yield fleet


def submit(slurm, fleet, *flags, lead="5m"):
    """Returns the job and its workers, once they hold data."""
    small = {"--nodes=4": "--nodes=2", "32GiB": "64MiB", "36G": "1G", "0.0.0.0": "127.0.0.1"}
    here = {"head:7420": fleet.address, "$HOME": slurm.folder, "5m": lead}
    job = slurm.submit(replaced(example("docs/slurm.md", "#SBATCH"), small | here), *flags)
    names = [f"{job}-0", f"{job}-1"]
    wait_until(lambda: fleet.workers().keys() >= {*names})
    for name in names:
        fleet.fill(name, 8)
    return job, names


def end_of(slurm, job):
    return int(slurm.show(job)["EndTime"])


@pytest.mark.parametrize(("grace_time", "kill_wait"), [(12, 1), (0, 12)])
def test_a_preemption_loses_nothing(slurm, fleet, grace_time, kill_wait):
    slurm.boot(grace_time, kill_wait)
    job, names = submit(slurm, fleet)
    slurm.preempt(job)
    preempted_at = time.time()
    for report in map(fleet.wait_for_report, names):
        assert report["outcome"] == "complete"
        assert report["deadline"] == pytest.approx(preempted_at + 12, abs=4)
    wait_until(lambda: not slurm.jobs())
    assert fleet.read_back() == fleet.stored


def test_a_job_that_slurm_is_still_signalling_has_its_grace_time(slurm, fleet):
    slurm.boot(grace_time=100, kill_wait=1)
    job, names = submit(slurm, fleet)
    slow_node = slurm.daemons[fleet.workers()[names[1]]["machine"]]
    pause(slow_node)
    try:
        slurm.preempt(job)
        wait_until(lambda: fleet.drain_of(names[0]))
        assert slurm.show(job)["JobState"] == "SIGNALING"
    finally:
        slow_node.send_signal(signal.SIGCONT)
    assert fleet.drain_of(names[0])["deadline"] == pytest.approx(end_of(slurm, job), abs=1)


def test_a_shortened_time_limit_is_followed_though_the_variable_is_stale(slurm, fleet):
    slurm.boot(kill_wait=1)
    first_end = int(time.time()) + 4 * 3600
    job, names = submit(slurm, fleet, f"--export=ALL,SLURM_JOB_END_TIME={first_end}")
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=1")
    end = end_of(slurm, job)
    wait_until(lambda: all(map(fleet.drain_of, names)), 45)
    # A hold would last until shortly before the end.
    fleet.add_worker("new-0", 256)
    fleet.add_worker("new-1", 256)
    for report in map(fleet.wait_for_report, names):
        assert (report["source"], report["outcome"]) == ("slurm", "complete")
        assert report["deadline"] == pytest.approx(end, abs=1)
    wait_until(lambda: not slurm.jobs())
    assert fleet.read_back() == fleet.stored


def test_an_extended_time_limit_is_followed_though_the_variable_is_stale(slurm, fleet):
    slurm.boot()
    stale = f"--export=ALL,SLURM_JOB_END_TIME={int(time.time()) + 240}"
    # The notice comes after the workers have their data, and before they next ask Slurm.
    job, names = submit(slurm, fleet, "--time=4", stale, lead="220s")
    wait_until(lambda: all(map(fleet.drain_of, names)), 45)
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=240")
    wait_until(lambda: all(fleet.drain_of(name)["outcome"] == "cancelled" for name in names), 45)
    assert slurm.jobs() == [job]
    assert fleet.read_back() == fleet.stored

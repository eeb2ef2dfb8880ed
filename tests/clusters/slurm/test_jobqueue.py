"""The dask-jobqueue recipe of docs/slurm.md."""

import logging
from contextlib import contextmanager

import dask
import pytest
from dask_jobqueue import SLURMCluster
from distributed import Client
from distributed.utils_test import captured_logger
from fleet import sleep_until, wait_until
from manual import example, replaced

import sluice.dask

# Dask leaves sockets to the garbage collector, and warns of its own dependencies.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning",
    "ignore::DeprecationWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
)

VALUES = [*range(20)]
CONFIG = {
    "jobqueue.slurm.scheduler-options": {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
    # Workers must not give up while the other tests keep the processors busy.
    "jobqueue.slurm.death-timeout": 120,
}


@contextmanager
def recipe(changes, workers=1):
    """Runs it with one job, whose workers hold the values."""
    small = {"cores=16": f"cores={workers}", "processes=4": f"processes={workers}"}
    small |= {"64GiB": "4GiB", "minimum_jobs=2, maximum_jobs=10": "minimum_jobs=1, maximum_jobs=1"}
    names = {}
    with dask.config.set(CONFIG):
        exec(replaced(example("docs/slurm.md", "SLURMCluster"), small | changes), names)
        with names["cluster"] as cluster, Client(cluster) as client:
            client.wait_for_workers(workers, 120)
            yield cluster, client, client.scatter(VALUES)


def wait_for_replacement(slurm, job, client, workers):
    wait_until(lambda: job not in slurm.jobs(), 120)
    wait_until(lambda: len(client.nthreads()) == workers, 60)
    assert len(slurm.jobs()) == 1
    return sluice.dask.status(client)["drains"]


def wait_until_signals_are_notices(slurm, job, workers):
    log = slurm.folder / f"slurm-{job}.out"
    wait_until(lambda: log.read_text().count("the nanny passes SIGTERM") == workers)


@pytest.mark.parametrize(("grace_time", "kill_wait", "workers"), [(90, 1, 1), (0, 90, 2)])
def test_a_preemption_loses_nothing(slurm, grace_time, kill_wait, workers):
    slurm.boot(grace_time, kill_wait)
    with recipe({}, workers) as (_, client, futures):
        [job] = slurm.jobs()
        wait_until_signals_are_notices(slurm, job, workers)
        slurm.preempt(job)
        reports = wait_for_replacement(slurm, job, client, workers)
        assert client.gather(futures) == VALUES
        assert [report["outcome"] for report in reports] == ["complete"] * workers
        for report in reports:
            assert report["deadline"] - report["noticed_at"] == pytest.approx(90, abs=10)


def test_the_time_limit_loses_nothing(slurm):
    slurm.boot(kill_wait=1)
    # Half of this is enough for a replacement to boot. Slurm counts in whole minutes.
    with recipe({"04:00:00": "00:01:00"}) as (_, client, futures):
        [job] = slurm.jobs()
        end = int(slurm.show(job)["EndTime"])
        [report] = wait_for_replacement(slurm, job, client, 1)
        assert client.gather(futures) == VALUES
        assert (report["source"], report["outcome"]) == ("slurm", "complete")
        assert report["deadline"] == pytest.approx(end, abs=1)


def test_the_last_job_works_through_its_lead_and_survives_a_late_extension(slurm):
    slurm.boot(kill_wait=1)
    changes = {"04:00:00": "00:01:00", "cluster.adapt(": "cluster.scale(jobs=1)  # "}
    with recipe(changes) as (_, client, futures):
        [job] = slurm.jobs()
        end = int(slurm.show(job)["EndTime"])
        wait_until(lambda: sluice.dask.status(client)["drains"], 60)
        assert client.submit(sum, futures).result(15) == sum(VALUES)
        sleep_until(end - 1)
        slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=60")
        wait_until(lambda: sluice.dask.status(client)["workers"][0]["state"] == "running", 60)
        assert client.gather(futures) == VALUES


def test_the_scheduler_logs_no_error_while_the_first_job_is_queued(slurm):
    slurm.boot()
    with captured_logger("distributed.core", logging.WARNING) as log, recipe({}):
        assert "No handler" not in log.getvalue()


def test_a_job_that_ends_by_its_lifetime_is_replaced(slurm):
    slurm.boot()
    # Unless it is given their number, dask-jobqueue does not list the processes in its plan.
    with recipe({"processes=4": "job_cpu=2"}, workers=2) as (cluster, client, futures):
        [job] = slurm.jobs()
        # A worker waits for a replacement only once the scheduler has heard from Adaptive.
        wait_until(lambda: cluster.scheduler.plugins["sluice"].exits._adaptive_seen_at > 0)
        # This is the call that --lifetime makes.
        client.run(lambda dask_worker: dask_worker.loop.add_callback(dask_worker.close_gracefully))
        wait_for_replacement(slurm, job, client, 2)
        assert client.gather(futures) == VALUES


@pytest.mark.parametrize(
    "end", [lambda one: one.scale(0), SLURMCluster.close], ids=["scale", "close"]
)
def test_jobs_that_the_manager_cancels_do_not_wait_to_be_killed(slurm, end):
    slurm.boot(kill_wait=600)
    no_adaptive = {"cluster.adapt(": "cluster.scale(jobs=2)  # "}
    with recipe(no_adaptive) as (cluster, client, futures):
        client.wait_for_workers(2, 120)
        futures += client.scatter([*range(20, 40)])
        cluster.scale(jobs=1)
        wait_until(lambda: len(slurm.jobs()) == 1)
        assert client.gather(futures) == [*range(40)]
        wait_until_signals_are_notices(slurm, *slurm.jobs(), 1)
        end(cluster)
        wait_until(lambda: not slurm.jobs())


def test_without_sluice_both_lose_the_keys(slurm):
    slurm.boot(grace_time=0, kill_wait=90)
    with (
        dask.config.set(CONFIG),
        SLURMCluster(n_workers=3, cores=1, memory="4GiB") as cluster,
        Client(cluster) as client,
    ):
        client.wait_for_workers(3, 120)
        jobs = {name: job.job_id for name, job in cluster.workers.items()}
        futures = [client.scatter(name, workers=[name]) for name in jobs]
        preempted, out_of_time, _ = jobs.values()
        slurm.preempt(preempted)
        slurm.run("scontrol", "update", f"JobId={out_of_time}", "EndTime=now+2")
        wait_until(lambda: len(client.nthreads()) == 1, 90)
        held = client.who_has()
        assert [future.key in held for future in futures] == [False, False, True]

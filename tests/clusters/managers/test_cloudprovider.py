"""The real `VMCluster` of dask-cloudprovider, whose machines are local processes."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from dask_cloudprovider.generic.vmcluster import SchedulerMixin, VMCluster, VMInterface, WorkerMixin
from distributed import Client
from fleet import ENVIRONMENT, reserve_port, wait_until

import sluice.dask

# Dask leaves sockets to the garbage collector, and warns of its own dependencies.
pytestmark = pytest.mark.filterwarnings(
    "ignore::ResourceWarning",
    "ignore::DeprecationWarning",
    "ignore::pytest.PytestUnraisableExceptionWarning",
    "ignore:Creating your cluster is taking",
)


class Machine(VMInterface):
    def __init__(self, cluster, **options):
        super().__init__(**options)
        self.cluster = cluster

    async def create_vm(self):
        # The command is quoted for the YAML of cloud-init.
        command = "exec setpriv --pdeathsig KILL " + self.command.replace("''", "'")
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        with (self.cluster.folder / f"{self.name}.log").open("wb") as log:
            self.process = subprocess.Popen(
                ["sh", "-c", command],
                env=ENVIRONMENT | {"PATH": path, "DASK_TEMPORARY_DIRECTORY": self.cluster.folder},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.cluster.machines.append(self)
        return "127.0.0.1", None

    async def destroy_vm(self):
        """The machine gets no time to shut down, so whatever it still holds is lost."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        await asyncio.to_thread(self.process.wait)


class SchedulerMachine(SchedulerMixin, Machine):
    pass


class WorkerMachine(WorkerMixin, Machine):
    pass


class ProcessCluster(VMCluster):
    scheduler_class = SchedulerMachine
    worker_class = WorkerMachine

    def __init__(self, folder, **options):
        self.folder, self.machines = folder, []
        self.options = {}
        self.scheduler_options, self.worker_options = {"cluster": self}, {"cluster": self}
        loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        super().__init__(
            security=False,
            scheduler_options={"port": reserve_port(), **loopback},
            worker_options={"nthreads": 1, "memory_limit": "2GiB", **loopback},
            **options,
        )


def test_a_leaver_is_replaced_and_only_empty_machines_are_destroyed(tmp_path):
    with ProcessCluster(tmp_path, n_workers=3) as cluster, Client(cluster) as client:
        client.wait_for_workers(3, 120)
        client.register_plugin(
            sluice.dask.Plugin(spot_aware=True, notice_source="signal", grace=600)
        )
        futures = client.scatter([*range(30)])
        options = {"Adaptive": sluice.dask.Adaptive, "interval": "100ms"}
        cluster.adapt(minimum=3, maximum=3, **options)
        leaver = cluster.workers[0]
        assert cluster.plan == {0, 1, 2}
        assert leaver.name.startswith(f"dask-{cluster.uuid}-worker-")

        log = tmp_path / f"{leaver.name}.log"
        wait_until(lambda: "the nanny passes SIGTERM" in log.read_text())
        leaver.process.terminate()
        wait_until(lambda: cluster.plan == {1, 2, 3} and 0 not in cluster.workers, 120)
        [report] = sluice.dask.status(client)["drains"]
        assert (report["outcome"], [*report["sent_to"]]) == ("complete", [cluster.workers[3].name])

        cluster.adapt(minimum=1, maximum=1, **options)
        wait_until(lambda: len(cluster.workers) == 1, 60)
        assert client.gather(futures) == [*range(30)]
        assert len(cluster.machines) == 5, "a scheduler, three workers and one replacement"

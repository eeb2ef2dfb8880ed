"""A real Slurm on loopback, whose state and sockets are all in one folder."""

import os
import secrets
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

from fleet import reserve_port, wait_until

NODES = ("n1", "n2", "n3")
CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser=root
# Workers that have the same job id share a watcher, even under another test's Slurm.
FirstJobId={port}000
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ReturnToService=2
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
KillWait={kill_wait}
{nodes}
PartitionName=preemptible Nodes=ALL Default=YES PriorityTier=1 GraceTime={grace_time}
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
NODE = "NodeName={name} NodeHostname={host} NodeAddr=127.0.0.1 Port={port} CPUs=8 RealMemory=65536"


class Slurm(ExitStack):
    """Its commands, and those of dask-jobqueue, need `SLURM_CONF` to be `config`."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.config = folder / "slurm.conf"
        self.daemons = {}

    def boot(self, grace_time=0, kill_wait=30):
        routes = Path("/proc/net/route").read_text().splitlines()[1:]
        assert not routes, (
            "run this in a network namespace of its own, as scripts/test-clusters does"
        )
        # Slurm resolves no address on a machine that has only 127.0.0.1.
        self.run("ip", "address", "replace", "127.0.0.2/8", "dev", "lo")
        self._start_munge()
        host = socket.gethostname().partition(".")[0]
        nodes = "\n".join(NODE.format(name=name, host=host, port=reserve_port()) for name in NODES)
        timing = {"grace_time": grace_time, "kill_wait": kill_wait}
        self.config.write_text(
            CONFIG.format(folder=self.folder, host=host, port=reserve_port(), nodes=nodes, **timing)
        )
        self._spawn("slurmctld", "/usr/sbin/slurmctld", "-D")
        for name in NODES:
            (self.folder / name).mkdir()
            self._spawn(name, "/usr/sbin/slurmd", "-D", "-N", name)
        wait_until(lambda: self.run("sinfo", "--noheader", "--format=%t").split() == ["idle"], 60)
        self.callback(self._kill_jobs)

    def run(self, *words):
        done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def submit(self, script, *flags):
        (self.folder / "job.sh").write_text(script)
        return self.run("sbatch", "--parsable", *flags, "job.sh").strip()

    def jobs(self):
        """The ids of those that wait, run, or still have processes."""
        return self.run("squeue", "--noheader", "--partition=preemptible", "--format=%i").split()

    def show(self, job):
        words = self.run("env", "SLURM_TIME_FORMAT=%s", "scontrol", "show", "job", job).split()
        return dict(word.split("=", 1) for word in words if "=" in word)

    def preempt(self, job):
        nodes = f"--nodelist={self.show(job)['NodeList']}"
        self.submit("#!/bin/sh\nsleep 600\n", "--partition=urgent", "--exclusive", nodes)

    def logs(self):
        files = sorted([*self.folder.glob("*.log"), *self.folder.glob("*.out")])
        return "\n".join(f"--- {file.name}\n{file.read_text()[-8000:]}" for file in files)

    def _start_munge(self):
        key, socket_file = self.folder / "munge.key", self.folder / "munge.socket"
        key.touch(0o600)
        key.write_bytes(secrets.token_bytes(128))
        files = [f"--{name}-file={self.folder}/munge.{name}" for name in ("key", "pid", "seed")]
        # Without --force, it refuses a folder that other users cannot enter.
        flags = ("--foreground", "--force", f"--socket={socket_file}", *files)
        self._spawn("munged", "/usr/sbin/munged", *flags)
        wait_until(socket_file.exists)

    def _spawn(self, name, *words):
        with (self.folder / f"{name}.log").open("wb") as log:
            process = self.daemons[name] = subprocess.Popen(
                ["setpriv", "--pdeathsig", "KILL", *words], cwd=self.folder, stdout=log, stderr=log
            )
        self.callback(process.wait)
        self.callback(process.kill)

    def _kill_jobs(self):
        """A job's processes would outlive the daemons."""
        self.run("scancel", "--signal=KILL", "--full", f"--user={os.getuid()}")
        self.run("scancel", f"--user={os.getuid()}")
        wait_until(lambda: not self.run("squeue", "--noheader"), 90)

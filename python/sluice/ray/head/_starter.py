"""Starts an agent on each node that has none."""

import subprocess
import sys
import time
from collections.abc import Collection, Mapping

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sluice._log import logger
from sluice.ray._background import BackgroundTasks

# A node has this long to start its own agent, before one is started for it.
_EXPECTED_WITHIN = 5.0
_STARTS_WITHIN = 30.0
_RETRY_AFTER = 1.0


class AgentStarter:
    def __init__(self, flags: Mapping[str, str] | None) -> None:
        """Without `flags`, nodes are expected to start their own agents."""
        self._flags = flags or {}
        self._delay = _EXPECTED_WITHIN if flags is None else 0.0
        self._start_at: dict[str, float] = {}
        self._background = BackgroundTasks()

    def refresh(self, nodes_without_agent: Collection[str]) -> None:
        now = time.monotonic()
        self._start_at = {
            node: self._start_at.get(node, now + self._delay) for node in nodes_without_agent
        }
        for node, start_at in self._start_at.items():
            if start_at <= now:
                self._start_at[node] = now + _STARTS_WITHIN
                self._background.start(self._start(node))

    async def _start(self, node: str) -> None:
        logger.info("starting an agent on node %s", node)
        there = NodeAffinitySchedulingStrategy(node, soft=False)
        try:
            await _start_agent.options(scheduling_strategy=there).remote(self._flags)
        except ray.exceptions.TaskUnschedulableError:
            # Ray lists a new node a moment before it can place a task there.
            self._start_at[node] = time.monotonic() + _RETRY_AFTER
        except ray.exceptions.RayError as error:
            logger.warning("could not start an agent on node %s: %s", node, error)


@ray.remote(num_cpus=0, max_retries=0)
def _start_agent(flags: Mapping[str, str]) -> None:
    context = ray.get_runtime_context()
    command = [sys.executable, "-m", "sluice.ray", "agent", "--attached"]
    command += ["--address", context.gcs_address, "--node-id", context.get_node_id()]
    command += [f"--{name.replace('_', '-')}={value}" for name, value in flags.items()]
    # Ray kills a worker's children with the worker, so the agent is started as an orphan.
    orphan = ["sh", "-c", '"$@" &', "sh", *command]
    subprocess.run(orphan, stdin=subprocess.DEVNULL, start_new_session=True, check=True)

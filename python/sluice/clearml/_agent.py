"""How clearml-agent names its workers, and how it marks a task when it gets SIGTERM.

Both follow the source of clearml-agent 3.0.3.
"""

import re
from collections.abc import Mapping
from typing import Any

# What an agent puts where the instance id would be: its GPUs, "cpu", "service" or its slot. With
# --dynamic-gpus, the worker of each task has its GPUs in place of the last part of the agent's id.
_NO_INSTANCE = re.compile(r"d?gpu(all|(GPU|MIG)-.*|\d[\d.,]*[a-z]?)|cpu|service|\d{0,3}")
# SIGTERM as Python reports it, as a shell does, and as a process passes Python's code on.
_TERMINATED = {f"worker execution exit code {code}" for code in (-15, 128 + 15, 256 - 15)}


def is_instance_id(part: str) -> bool:
    """Whether this part of a worker's id is an instance id, and not what an agent adds."""
    return not _NO_INSTANCE.fullmatch(part)


def is_being_aborted(task: Mapping[str, Any]) -> bool:
    """Whether someone has asked for the task to stop, and its agent has yet to act on that."""
    return task.get("status") == "in_progress" and task.get("status_message") == "stopping"


def was_ended_by_sigterm(task: Mapping[str, Any]) -> bool:
    """Whether the agent has ended the task because it, or the task's process, got SIGTERM.

    In spite of its words, "user abort" is the agent's reason only when a signal interrupts it. An
    abort through the server gets another reason.
    """
    if not (task.get("status_message") or "").startswith("Changed by clearml-agent "):
        return False
    status, reason = task.get("status"), task.get("status_reason")
    if status == "stopped":
        return reason == "user abort"
    return status == "failed" and reason in _TERMINATED

"""What the coordinator and the keeper have in common as actors."""

from sluice.ray._messages import NAMESPACE

# Only the head node has this resource.
HEAD_RESOURCE = "node:__internal_head__"

OPTIONS = {
    "namespace": NAMESPACE,
    "get_if_exists": True,
    "max_restarts": -1,
    "num_cpus": 0,
    "resources": {HEAD_RESOURCE: 0.001},
    "enable_task_events": False,
}

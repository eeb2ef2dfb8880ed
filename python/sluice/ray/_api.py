"""What a driver can do. A node is named by its id, a prefix of its id, or its IP address."""

import os
import time
from collections.abc import Iterable, Mapping
from typing import Any, cast

import ray

from sluice import DrainReport, Error, Policy, Status, _native
from sluice._notices import notice_texts
from sluice._page import File, given_paths
from sluice._policy import Duration, to_seconds
from sluice.ray import _head_actors, _private
from sluice.ray import _messages as messages
from sluice.ray._conductor import CoordinatorActor, Settings
from sluice.ray.head._idle import ledger_options

_POLL_SECONDS = 0.1
# The actor's concurrency must exceed the number of agents, as each keeps one call open.
_MOST_CALLS = 100_000

# Each row is a setting's name, the name of its value in the help (empty for a switch), and its
# help.
NOTICE_SETTINGS = [row for row in _native.notice_settings() if row[0] != "acknowledge"]


def enable(
    *,
    policy: Policy | None = None,
    idle_timeout: Duration | None = None,
    http: str | None = None,
    http_token_file: File = None,
    http_cert_file: File = None,
    http_key_file: File = None,
    secret_file: File = None,
    spot_aware: bool = True,
    **settings: object,
) -> str | None:
    """Protects the cluster, and every node that joins it later, until the cluster ends.

    With `idle_timeout`, it drains a node that has done nothing but hold objects for that long.
    With `http`, the head node serves the live page, whose URL is returned. `http_token_file`
    holds its read-only token, and `http_cert_file` and `http_key_file` turn on HTTPS.
    It takes the agent's flags as keywords, and returns without waiting for the agents to start.
    """
    notices = read_notice_settings(spot_aware, settings)
    agent_flags = {} if notices is None else {"spot_aware": "true", **notices}
    files = given_paths(
        http_token_file=http_token_file, http_cert_file=http_cert_file, http_key_file=http_key_file
    )
    return start_coordinator(
        read_settings(policy, idle_timeout, agent_flags, http, secret_file, files)
    )


def status() -> Status:
    """The nodes that have an agent, and the drains, as `sluice status --json` gives them."""
    return cast(Status, call("status"))


def drain(
    nodes: str | Iterable[str], *, within: Duration | None = None, wait: bool = True
) -> list[DrainReport]:
    """Retires the nodes, and returns a report for each. This cannot be taken back.

    Without `within` they start at once, and wait for room as long as it takes.
    """
    names = [nodes] if isinstance(nodes, str) else list(nodes)
    drains = call("drain", names, None if within is None else to_seconds(within))
    reports: list[DrainReport] = call("reports", drains)
    return await_reports(reports) if wait else reports


def why(node: str | None = None) -> str:
    """Names the tasks, actors and objects that keep the node up, or each node, and what is lost."""
    return "\n".join(call("why", node))


def await_reports(reports: list[DrainReport]) -> list[DrainReport]:
    while any(report["outcome"] == "running" for report in reports):
        time.sleep(_POLL_SECONDS)
        # Otherwise Ray would connect again by itself, or start a cluster.
        if not ray.is_initialized():
            raise Error("the program has left the cluster, and the drain goes on", "unreachable")
        reports = call("reports", [report["id"] for report in reports])
    return reports


def read_notice_settings(spot_aware: bool, given: Mapping[str, object]) -> dict[str, str] | None:
    """Returns None unless `spot_aware`. Raises Error, naming the setting, if one is wrong."""
    return notice_texts(spot_aware, given, NOTICE_SETTINGS)


def read_settings(
    policy: Policy | None,
    idle_timeout: Duration | None,
    agent_flags: Mapping[str, str] | None,
    http: str | None,
    secret_file: File,
    http_files: Mapping[str, str],
) -> Settings:
    idle_seconds = None if idle_timeout is None else to_seconds(idle_timeout)
    # The core refuses a bad timeout here, rather than inside the actor.
    _native.Core({}, ledger=ledger_options(idle_seconds))
    if secret_file and not http:
        raise Error("secret_file: it needs http")
    if http_files and not http:
        raise Error(f"{min(http_files)}: it needs http")
    # The paths are made absolute, because the actor has another working directory.
    secret_path = os.path.abspath(secret_file) if secret_file else None
    http_paths = {name: os.path.abspath(path) for name, path in http_files.items()}
    return Settings(policy, idle_seconds, agent_flags, http, secret_path, http_paths or None)


def start_coordinator(settings: Settings) -> str | None:
    """Returns the page's URL. Without `agent_flags`, the coordinator ends with this process."""
    _private.check()
    actor = cast(Any, ray.remote(CoordinatorActor)).options(
        name=messages.NAME,
        lifetime=None if settings.agent_flags is None else "detached",
        max_concurrency=_MOST_CALLS,
        **_head_actors.OPTIONS,
    )
    coordinator = actor.remote(settings)
    _handles.append(coordinator)
    page: str | Error | None = call("start", settings)
    if isinstance(page, Error):
        ray.kill(coordinator)
        raise page
    return page


def call(method: str, *arguments: object) -> Any:
    try:
        coordinator = ray.get_actor(messages.NAME, messages.NAMESPACE)
        return ray.get(getattr(coordinator, method).remote(*arguments))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from None
    except (ValueError, ray.exceptions.RayActorError):
        raise Error(
            "Sluice is not running on this cluster: run python -m sluice.ray beside the head, "
            "or call sluice.ray.enable()",
            "not_found",
        ) from None


# The handles are kept, because Ray ends an actor that is not detached when they are dropped.
_handles: list[object] = []

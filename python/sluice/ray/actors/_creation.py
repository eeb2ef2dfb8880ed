"""What happens in the program when it creates a movable actor."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from sluice import Error
from sluice.ray import _private
from sluice.ray._head_actors import HEAD_RESOURCE

_RESOURCE_OPTIONS = ("num_cpus", "num_gpus", "resources", "accelerator_type")


class Creation(NamedTuple):
    """The constructor's arguments, in a form that Ray need not resolve.

    Ray resolves arguments again at each restart, and ends the actor for good if one has been freed.
    It frees those in its store as soon as the constructor has run.
    """

    # The positional and the keyword arguments, or a reference to both.
    arguments: Any
    needs_free_cpu: bool

    def resolve(self) -> tuple[list[object], dict[str, object]]:
        args, kwargs = _value(self.arguments)
        return [*map(_value, args)], {name: _value(one) for name, one in kwargs.items()}


def check_options(cls: type, options: Mapping[str, Any]) -> None:
    """Raises Error, with the remedy, if a move could end the actor or fail its calls."""
    if remedy := _remedy(cls, options):
        raise Error(f"{cls.__name__} is movable, so {remedy}")


def wrap_arguments(
    cls: type, args: Sequence[object], kwargs: Mapping[str, object], options: Mapping[str, Any]
) -> list[object]:
    """Returns the arguments for Ray: a Creation, and what delays it until its inputs exist."""
    constructor = cls.__init__  # type: ignore[misc]
    own = (lambda self: None) if constructor is object.__init__ else constructor
    inspect.signature(own).bind(None, *args, **kwargs)

    arguments = list(args), dict(kwargs)
    needs_free_cpu = all(options.get(name) in (None, {}) for name in _RESOURCE_OPTIONS)
    creation = Creation(
        ray.put(arguments) if _private.needs_the_store(arguments) else arguments, needs_free_cpu
    )
    # An actor that waited in its constructor could hold the resources that its inputs need.
    inputs = list({one for one in [*args, *kwargs.values()] if isinstance(one, ray.ObjectRef)})
    _, pending = ray.wait(inputs, num_returns=len(inputs), timeout=0, fetch_local=False)
    return [creation, _await_all.remote(pending)] if pending else [creation]


def _remedy(cls: type, options: Mapping[str, Any]) -> str:
    if options.get("max_restarts") != -1:
        return "it needs max_restarts=-1: a move restarts it on another node"
    if options.get("max_task_retries") != -1:
        return "it needs max_task_retries=-1: calls that wait during a move must be sent again"
    for name, method in inspect.getmembers(cls, inspect.isfunction):
        if getattr(method, "__ray_max_task_retries__", -1) != -1:
            return f"its method {name} must not set max_task_retries: remove that, or set -1"

    strategy = options.get("scheduling_strategy")
    if _is_in_placement_group(strategy, options.get("placement_group", "default")):
        return (
            "it cannot be in a placement group, whose bundles stay on their node: "
            'use scheduling_strategy="DEFAULT"'
        )
    if isinstance(strategy, NodeAffinitySchedulingStrategy) and not strategy.soft:
        return "it cannot be bound to one node: use soft=True"
    for name in options.get("resources") or ():
        if name.startswith("node:") and name != HEAD_RESOURCE:
            return f"it cannot be bound to one node: remove the resource {name}"
    selector = (options.get("label_selector") or {}).get("ray.io/node-id", "!")
    if not selector.startswith("!") and "," not in selector:
        return "it cannot be bound to one node: remove ray.io/node-id from its label_selector"
    return ""


def _is_in_placement_group(strategy: object, group: object) -> bool:
    if isinstance(strategy, PlacementGroupSchedulingStrategy):
        return strategy.placement_group is not None
    if group != "default":
        return group is not None
    context = ray.get_runtime_context()
    return strategy is None and context.should_capture_child_tasks_in_placement_group


def _value(argument: Any) -> Any:
    return ray.get(argument) if isinstance(argument, ray.ObjectRef) else argument


@ray.remote(num_cpus=0)
def _await_all(refs: "list[ray.ObjectRef[Any]]") -> None:
    ray.wait(refs, num_returns=len(refs), fetch_local=False)

"""What a coordinator needs in order to launch and terminate machines: see docs/fleet.md."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

from sluice import _native
from sluice._error import Error, naming
from sluice._policy import Duration, to_seconds

Words = Sequence[str | os.PathLike[str]]
Native = TypeVar("Native", _native.FleetOptions, _native.ProviderOptions)


@dataclass(frozen=True, kw_only=True)
class FleetOptions:
    """The `[fleet]` table, and the caps on requeues. A field that is None keeps its default."""

    min: int | None = None
    max: int | None = None
    idle_timeout: Duration | None = None
    boot_timeout: Duration | None = None
    reconcile_every: Duration | None = None
    lease: Duration | None = None
    pools: Sequence[str] | None = None
    fallback_after: Duration | None = None
    hint_launches: int | None = None
    adopt: bool | None = None
    requeue_preempted: int | None = None
    requeue_failed: int | None = None


@dataclass(frozen=True, kw_only=True)
class ProviderOptions:
    """The `[provider]` table. Each command is a program and its arguments; no shell reads them."""

    kind: Literal["local", "command"]
    launch: Words | None = None
    terminate: Words | None = None
    list: Words | None = None
    timeout: Duration | None = None

    def __post_init__(self) -> None:
        if self.kind not in _native.ProviderKind.__members__:
            raise Error(f'kind: it must be "local" or "command", not {self.kind!r}')
        if self.kind == "local" and (self.terminate or self.list):
            raise Error('terminate and list need kind="command"')


@dataclass(frozen=True)
class LostTasks:
    """The tasks that were running on a worker when it went."""

    worker: str
    count: int
    # Its machine was taken away. Otherwise the worker failed on a machine that was still up.
    preempted: bool
    max_requeues: int

    def should_requeue(self, earlier_requeues: int) -> bool:
        """Whether a task should run again, or fail."""
        return earlier_requeues < self.max_requeues


def to_native(options: FleetOptions | ProviderOptions, native: Native) -> Native:
    """Sets the fields of `native` that `options` gives. Raises Error, naming one that is wrong."""
    for field in fields(options):
        if (value := getattr(options, field.name)) is not None:
            with naming(field.name):
                try:
                    setattr(native, field.name, _convert(field.type, value))
                except TypeError:
                    raise Error(f"it cannot be {value!r}") from None
    return native


def _convert(declared: object, value: Any) -> object:
    if declared == Duration | None:
        return to_seconds(value)
    if declared == Words | None:
        if isinstance(value, str):
            raise Error("give a list of words, since no shell reads it")
        return [os.fspath(word) for word in value]
    if declared == Literal["local", "command"]:
        return _native.ProviderKind[value]
    return value

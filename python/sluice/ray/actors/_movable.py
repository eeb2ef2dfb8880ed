"""The decorator that makes an actor movable.

`ray.remote` derives two classes from the user's: one whose methods Ray calls, and from that one
that the program creates actors with. Sluice changes both as they are made. The user's own class is
left as it is, so calls from one method to another, subclasses and local instances work as before.
"""

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar, cast

import ray

from sluice import Error
from sluice.ray import _private
from sluice.ray.actors import _creation, _mover

_Class = TypeVar("_Class", bound=type)

# Python or Ray calls these by itself, and not as a task that could wait for a move.
_NOT_CALLS = {
    f"__{name}__"
    for name in (
        *("init", "del", "repr", "hash", "eq"),
        *("getattr", "getattribute", "setattr", "delattr"),
        *("ray_terminate", "ray_shutdown"),
    )
}


def movable(cls: _Class) -> _Class:
    """Lets Sluice move the class's actors, with their state, off a node that has a notice.

    It goes below `@ray.remote(max_restarts=-1, max_task_retries=-1)`. See docs/ray.md.
    """
    if isinstance(cls, ray.actor.ActorClass):
        raise Error("@sluice.ray.movable must go below @ray.remote, next to the class")
    if not inspect.isclass(cls):
        raise Error(f"@sluice.ray.movable needs a class, not {cls!r}")
    if issubclass(cls, _Movable):
        return cls
    names = {name: getattr(cls, name) for name in ("__module__", "__qualname__", "__doc__")}
    metaclass: Any = type(cls)
    return cast(_Class, metaclass(cls.__name__, (_Movable, cls), names))


class _Movable:
    __slots__ = ()

    def __init_subclass__(cls, **keywords: object) -> None:
        super().__init_subclass__(**keywords)
        if issubclass(cls, ray.actor.ActorClass):
            cls._remote = _create  # type: ignore[method-assign]
        elif "__ray_actor_class__" in vars(cls):
            _gate_methods(cls)


def _create(actor_class: Any, args: Any = None, kwargs: Any = None, **options: Any) -> object:
    # With `get_if_exists`, Ray comes here twice.
    if not (args and isinstance(args[0], _creation.Creation)):
        cls = actor_class.__ray_actor_class__
        _private.connect_by_default()
        _creation.check_options(cls, options)
        args = _creation.wrap_arguments(cls, args or (), kwargs or {}, options)
    return ray.actor.ActorClass._remote(actor_class, args, {}, **options)


def _gate_methods(called: Any) -> None:
    cls = called.__ray_actor_class__
    methods = inspect.getmembers(called, inspect.isfunction)
    is_async = any(
        inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)
        for _, method in methods
    )
    for name, method in methods:
        is_static = isinstance(inspect.getattr_static(called, name), staticmethod)
        if name not in _NOT_CALLS and not is_static:
            setattr(called, name, functools.wraps(method)(_gated(method, is_async)))

    def construct(self: object, creation: _creation.Creation, *_inputs_exist: None) -> None:
        def afresh() -> None:
            args, kwargs = creation.resolve()
            cls.__init__(self, *args, **kwargs)

        # Ray has looked its methods up already. The instance itself must find the plain ones.
        object.__setattr__(self, "__class__", cls)
        _mover.Mover(self, is_async, creation.needs_free_cpu).start(afresh)

    construct.__name__ = "__init__"
    called.__init__ = construct


def _gated(method: Callable[..., Any], is_async: bool) -> Callable[..., Any]:
    """On an event loop, even a plain method must wait at the gate without blocking."""

    def call(*args: object, **kwargs: object) -> object:
        _mover.gate.enter()
        with _running() as task:
            if task in _mover.replies:
                return _mover.replies.repeat(task)
            reply = method(*args, **kwargs)
            _mover.replies.add(task, reply)
            return reply

    async def call_async(*args: object, **kwargs: object) -> object:
        await _mover.gate.enter_async()
        with _running() as task:
            if task in _mover.replies:
                return _mover.replies.repeat(task)
            reply = method(*args, **kwargs)
            reply = await reply if is_coroutine else reply
            _mover.replies.add(task, reply)
            return reply

    def stream(*args: object, **kwargs: object) -> Iterator[object]:
        _mover.gate.enter()
        with _streaming():
            yield from method(*args, **kwargs)

    async def stream_async(*args: object, **kwargs: object) -> AsyncIterator[object]:
        await _mover.gate.enter_async()
        with _streaming():
            if is_generator:
                for item in method(*args, **kwargs):
                    yield item
            else:
                async for item in method(*args, **kwargs):
                    yield item

    is_coroutine = inspect.iscoroutinefunction(method)
    is_generator = inspect.isgeneratorfunction(method)
    if is_generator or inspect.isasyncgenfunction(method):
        return stream_async if is_async else stream
    return call_async if is_async else call


@contextlib.contextmanager
def _running() -> Iterator[str]:
    """Yields the id of a call that has entered the gate, and leaves the gate for it."""
    try:
        yield str(ray.get_runtime_context().get_task_id())
    finally:
        _mover.gate.leave()


@contextlib.contextmanager
def _streaming() -> Iterator[None]:
    with _running() as task:
        if task in _mover.replies:
            _mover.replies.repeat(task)
        yield
        _mover.replies.add_stream(task)

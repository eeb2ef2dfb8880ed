"""Moves the actor of this process when the coordinator asks, and resumes it in the next process.

It has a thread of its own, because a request that came as a call would queue behind the program's.

A move pauses the calls, pickles the instance into chunks on the receiver, and has a trial process
load them. Until then it can be taken back. The process then exits, and the one that Ray starts in
its place loads the state instead of running the constructor. That is about three process starts,
which the estimate leaves out, so a move begins at the notice even under a firm deadline.
"""

import contextlib
import os
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import ray

from sluice._log import logger
from sluice.ray import _messages as names
from sluice.ray import _private
from sluice.ray.actors import _keeper, _state
from sluice.ray.actors import _messages as messages
from sluice.ray.actors._gate import Gate
from sluice.ray.actors._replies import Replies
from sluice.ray.actors._state import StoredState, result_of
from sluice.ray.actors._trial import trial_on

Result = TypeVar("Result")

_RECONNECT_EVERY = 1.0
_COORDINATOR_ANSWERS_WITHIN = 10.0
_PAUSES_WITHIN = 60.0
# A move occupies its path, so it does not wait long for calls. The coordinator measures again.
_PAUSES_FOR_MOVE_WITHIN = 2.0
# How long each attempt to pause may keep new calls waiting for running ones. The last one repeats.
_STALLS = (1.0, 3.0, 10.0)
# An event loop needs a turn to hand the replies of its last calls to Ray, and Ray needs time to
# send them.
_LOOP_TURNS_WITHIN = 0.05
_REPLIES_LEAVE_WITHIN = 0.5
_CHUNKS_IN_FLIGHT = 2
_SLOWEST_LOAD_RATE = 5e6
_LEAST_TRIAL_TIMEOUT = 30.0

# Ray runs one actor in a process.
gate = Gate()
replies = Replies()


class _MoveError(Exception):
    """Has the arguments of a `Failed`."""


class Mover:
    def __init__(self, instance: object, is_async: bool, needs_free_cpu: bool) -> None:
        context = ray.get_runtime_context()
        self._instance = instance
        self._is_async = is_async
        self._handle: Any = context.current_actor
        # This property calls a deprecated one of Ray's own.
        with warnings.catch_warnings(action="ignore"):
            self._was_restarted = context.was_current_actor_reconstructed
        self._actor = messages.MovableActor(
            str(context.get_actor_id()), _private.own_process(), needs_free_cpu
        )
        self._coordinator: Any = None
        self._failed_pauses = 0

    def start(self, construct: Callable[[], None]) -> None:
        """Loads the actor's stored state, or else calls `construct`."""
        # The constructor counts as a call, so that no move begins before it has ended.
        gate.enter()
        problem = self._load() if self._was_restarted else "it is new"
        first = messages.Restarted(problem) if self._was_restarted else None
        threading.Thread(target=self._serve, args=[first], name="sluice", daemon=True).start()
        if problem:
            construct()
        gate.leave()

    def _load(self) -> str:
        """Returns why the actor must start afresh, as after any restart, if it must."""
        try:
            keeper = _keeper.find()
        except ValueError:
            return "no state was stored for it"
        if (state := result_of(keeper.state_of.remote(self._actor.id))) is None:
            return "no state was stored for it"
        problem = ""
        try:
            _state.load(self._instance, state)
            replies.take_over(state.replies)
        except Exception as error:
            logger.exception("the actor's state did not load, so its constructor runs again")
            problem = f"its state did not load: {error!r}"
        # Otherwise a later crash would bring this state back.
        result_of(keeper.forget.remote(self._actor.id))
        return problem

    def _serve(self, first: messages.Update | None) -> None:
        while ray.is_initialized():
            with contextlib.suppress(ValueError, TimeoutError, ray.exceptions.RayError):
                self._coordinator = ray.get_actor(names.NAME, names.NAMESPACE)
                if first:
                    self._tell(first)
                    first = None
                while True:
                    self._obey_next_request()
            gate.open()
            time.sleep(_RECONNECT_EVERY)

    def _obey_next_request(self) -> None:
        ref = self._coordinator.orders.remote(self._actor)
        try:
            match result_of(ref, _COORDINATOR_ANSWERS_WITHIN):
                case [messages.Measure(stay_paused)]:
                    self._pause(_PAUSES_WITHIN)
                    size = self._while_paused(lambda: _state.measure(self._instance))
                    self._tell(messages.Measured(size))
                    if stay_paused:
                        return
                case [messages.Move() as move]:
                    self._pause(_PAUSES_FOR_MOVE_WITHIN)
                    self._while_paused(lambda: self._move(move))
        except _MoveError as error:
            gate.open()
            self._tell(messages.Failed(*error.args))
        gate.open()

    def _pause(self, within: float) -> None:
        if not gate.close(within, _STALLS[min(self._failed_pauses, len(_STALLS) - 1)]):
            self._failed_pauses += 1
            raise _MoveError(messages.CALLS_RUN_ON)
        time.sleep(_LOOP_TURNS_WITHIN)

    def _while_paused(self, function: Callable[[], Result]) -> Result:
        try:
            return gate.run(function, self._handle.__ray_ready__.options(max_task_retries=0).remote)
        except _MoveError:
            raise
        except BaseException as error:
            logger.warning("this actor cannot be moved now", exc_info=error)
            raise _MoveError(f"an actor's state could not be saved ({error!r})") from None

    def _move(self, move: messages.Move) -> None:
        """Returns only by an error. No call runs between the pickling and the exit."""
        exit_at = time.monotonic() + _REPLIES_LEAVE_WITHIN
        keeper = _keeper.find()
        with contextlib.ExitStack() as stack:
            # The trial's process starts while the state is being stored.
            node = move.trial_node
            trial = stack.enter_context(trial_on(node, self._is_async)) if node else None
            size, state = self._store(keeper, move.receiver)
            try:
                result_of(keeper.keep.remote(self._actor.id, state))
                self._tell(messages.Stored(size))
                if trial:
                    self._try_to_load(trial, state, size)
            except BaseException:
                keeper.forget.remote(self._actor.id)
                raise
        if state.handles:
            # An owner hears of the keeper's references only when this process drops its own.
            _private.release(state.handles)
            exit_at = time.monotonic() + _REPLIES_LEAVE_WITHIN
        time.sleep(max(0.0, exit_at - time.monotonic()))
        # Ray does not restart an actor that exits in an orderly way.
        os._exit(1)

    def _store(self, keeper: Any, node: str) -> tuple[int, StoredState]:
        chunks: list[ray.ObjectRef[bytes]] = []
        copying: deque[ray.ObjectRef[Any]] = deque()

        def store(chunk: bytes) -> None:
            if len(copying) == _CHUNKS_IN_FLIGHT:
                chunks.extend(result_of(copying.popleft()))
            copying.append(keeper.copy.remote([ray.put(chunk)], node))

        size, handles = _state.save(self._instance, store)
        for ref in copying:
            chunks.extend(result_of(ref))
        return size, StoredState(chunks, handles, replies.latest)

    def _try_to_load(self, trial: Any, state: StoredState, size: int) -> None:
        timeout = _LEAST_TRIAL_TIMEOUT + size / _SLOWEST_LOAD_RATE
        if error := result_of(trial.load.remote(type(self._instance), state), timeout):
            raise _MoveError(f"an actor's state does not load in another process ({error})", True)

    def _tell(self, update: messages.Update) -> None:
        result_of(self._coordinator.hear.remote(self._actor, update), _COORDINATOR_ANSWERS_WITHIN)

"""A native worker inside a Python program."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self, Unpack, cast

from sluice import _native
from sluice._error import naming
from sluice._finalizer import finalizer
from sluice._log import log_note
from sluice._notices import NoticeSettings, notice_texts
from sluice._policy import Duration, Size, optional_seconds, to_bytes, to_seconds
from sluice._reader import Reader, call_back, check_callbacks
from sluice._store import ObjectStore, StoreServer
from sluice._task import Task
from sluice._waits import wait_in_steps

State = Literal["running", "holding", "draining"]
Exit = Literal["released", "disconnected"]


@dataclass(frozen=True)
class WorkerNotice:
    """Of the notices that stand for a worker, the one with the earliest deadline."""

    # Who gave it, such as "aws", "signal" or "operator".
    source: str
    # On the clock of time.monotonic().
    deadline: float | None
    # Someone who controls the kill has stated the deadline. Otherwise the end may come sooner.
    deadline_is_firm: bool


class Worker:
    """Holds objects for a fleet, and hands them on when it has to leave. Threads may share it.

    It joins before the constructor returns, and logs to the logger "sluice". `memory` is the limit
    on the bytes of its objects. With a `store`, its objects are those of that store.

    With `spot_aware` it watches for notices, by the `settings`, and takes SIGTERM as one unless
    `handle_sigterm` is false. `on_notice` is called when it begins to leave, with a task that keeps
    it from being released, and `on_withdrawn` when it stays after all. Both run in order on a
    thread of their own, may block, and may run before the constructor has returned. The task
    may be handed to another thread, and ends if `on_notice` raises.
    """

    def __init__(
        self,
        name: str,
        memory: Size,
        coordinator: str = "127.0.0.1",
        *,
        store: ObjectStore | None = None,
        listen: str = "127.0.0.1:0",
        advertise: str | None = None,
        secret: str = "",
        insecure: bool = False,
        machine_id: str = "",
        zone: str = "",
        credentials_command: str = "",
        on_notice: Callable[[WorkerNotice, Task], object] | None = None,
        on_withdrawn: Callable[[], object] | None = None,
        spot_aware: bool = False,
        handle_sigterm: bool = True,
        **settings: Unpack[NoticeSettings],
    ) -> None:
        check_callbacks(on_notice=on_notice, on_withdrawn=on_withdrawn)
        with naming("memory"):
            memory = to_bytes(memory)
        options = _native.WorkerOptions(
            name=name,
            memory=memory,
            coordinator=coordinator,
            listen=listen,
            advertise=advertise,
            secret=secret,
            insecure=insecure,
            machine_id=machine_id,
            zone=zone,
            credentials_command=credentials_command,
            notice_settings=notice_texts(spot_aware, settings, _native.notice_settings()),
            handle_sigterm=handle_sigterm,
        )
        # Only this object refers to the store and the callbacks. They often refer back to it, and
        # a thread that held them would keep it from ever being collected.
        self._store = store
        self._on_notice = on_notice
        self._on_withdrawn = on_withdrawn

        # The stack is undone in reverse: first the worker ends, and then the threads that serve it.
        with ExitStack() as stack:
            log, events = _native.Mailbox(), _native.Mailbox()
            stack.callback(Reader("sluice log", log, _log).close)
            proxy = None
            if store is not None:
                proxy = stack.enter_context(closing(StoreServer(store))).proxy
            is_heard = on_notice is not None or on_withdrawn is not None
            self._worker = _native.Worker(options, log, events if is_heard else None, proxy)
            deliver = partial(_deliver, weakref.ref(self))
            self._events = Reader("sluice notices", events, deliver)
            stack.callback(self._events.close)
            stack.callback(self._worker.close)
            self._stop = finalizer(self, stack.pop_all().close)

    def try_start(self, duration: Duration = 0, output_bytes: Size = 0) -> Task | None:
        """The work gate. Returns None if the task should run elsewhere.

        A leaving worker takes a task only if there is time and room for what is expected of it.
        """
        task = self._worker.try_start(to_seconds(duration), to_bytes(output_bytes))
        return None if task is None else self._wrap(task)

    def read(self, key: str) -> memoryview | None:
        """This worker's newest copy of `key`, read-only and in place, or None if it has none.

        The view stays valid and unchanged, even if the object or the worker goes. A worker with
        an ObjectStore raises Error.
        """
        return self._worker.read(key)

    def expect_checkpoint(self, size: Size) -> None:
        """Says how much `on_notice` would store, so that forecasts and plans count it."""
        self._worker.expect_checkpoint(to_bytes(size))

    @property
    def state(self) -> State:
        return cast(State, self._worker.state().name)

    @property
    def notice(self) -> WorkerNotice | None:
        """None while the worker is not leaving."""
        notice = self._worker.notice()
        return None if notice is None else _notice(notice)

    def drain(self, within: Duration | None = None) -> None:
        """Gives notice for this worker, and returns at once. A signal's handler may call it.

        `within` is an assumed deadline; without it, there is no hold.
        """
        self._worker.drain(optional_seconds(within))

    def wait(self, timeout: Duration | None = None) -> Exit | None:
        """Waits for the worker to leave the fleet. Returns None if it is still there at `timeout`.

        After "released" it holds nothing that the fleet needs. "disconnected" means that it holds
        nothing, and has found no coordinator for ten minutes.
        """
        left = wait_in_steps(self._worker.wait_for, timeout)
        return None if left is None else cast(Exit, left.name)

    def close(self) -> None:
        """Leaves at once, without draining. It waits for a callback on another thread to return.

        Garbage collection and the interpreter's exit close it too, but wait only a second for that.
        """
        self._stop()
        self._events.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _wrap(self, task: _native.Task) -> Task:
        return Task(task, self._worker, self._store is not None)


def _log(note: "_native.Message") -> None:
    assert isinstance(note, _native.Note)
    log_note(note)


def _deliver(reference: "weakref.ref[Worker]", event: "_native.Message") -> None:
    worker = reference()
    if worker is None or worker._worker.is_closed:
        return
    if isinstance(event, _native.Leaving):
        task = worker._wrap(event.task)
        # The traceback refers to the task, and a log handler may keep that for good.
        if not call_back("on_notice", worker._on_notice, _notice(event.notice), task):
            task.end()
    else:
        call_back("on_withdrawn", worker._on_withdrawn)


def _notice(notice: _native.WorkerNotice) -> WorkerNotice:
    return WorkerNotice(notice.source, notice.deadline, notice.deadline_is_firm)

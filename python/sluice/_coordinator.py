"""The coordinator of native workers, inside a Python program."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

from sluice import _native
from sluice._finalizer import finalizer
from sluice._fleet import FleetOptions, LostTasks, ProviderOptions, to_native
from sluice._log import level_of, log_note
from sluice._page import File, given_paths
from sluice._policy import Policy, policy_settings
from sluice._reader import Reader, call_back, check_callbacks
from sluice._status import DrainReport


@dataclass(frozen=True)
class Decision:
    """Something that the coordinator has decided or learnt. docs/operating.md lists the kinds."""

    level: int  # as in `logging`
    kind: str
    subject: str
    drain: int
    message: str
    reason: str


class Coordinator:
    """Runs every drain of a fleet of native workers, on threads of its own.

    It listens before the constructor returns, and logs to the logger "sluice". With `http`, it
    serves the live page at the URL in `page`. `http_token_file` holds a read-only token for the
    page, and `http_cert_file` and `http_key_file` turn on HTTPS. Without a `provider`, it never
    launches or terminates a machine.

    The callbacks run in order on one of its threads: `on_report` when a drain's outcome changes,
    `on_lost_tasks` when a worker has gone with tasks running, and `on_decision` with each decision.
    """

    def __init__(
        self,
        listen: str = "127.0.0.1:0",
        *,
        secret: str = "",
        insecure: bool = False,
        policy: Policy | None = None,
        machine_id: str = "",
        state_dir: str | os.PathLike[str] = "",
        http: str | None = None,
        http_token_file: File = None,
        http_cert_file: File = None,
        http_key_file: File = None,
        fleet: FleetOptions | None = None,
        provider: ProviderOptions | None = None,
        on_report: Callable[[DrainReport], object] | None = None,
        on_lost_tasks: Callable[[LostTasks], object] | None = None,
        on_decision: Callable[[Decision], object] | None = None,
    ) -> None:
        check_callbacks(on_report=on_report, on_lost_tasks=on_lost_tasks, on_decision=on_decision)

        def deliver(message: "_native.Message") -> None:
            match message:
                case _native.Note():
                    log_note(message)
                    if message.kind:
                        call_back("on_decision", on_decision, _decision(message))
                case _native.Reported():
                    call_back("on_report", on_report, json.loads(message.json))
                case _native.LostTasks():
                    call_back("on_lost_tasks", on_lost_tasks, _lost_tasks(message))

        mailbox = _native.Mailbox()
        server = _native.Coordinator(
            mailbox,
            listen,
            secret,
            insecure,
            policy_settings(policy),
            machine_id,
            os.fspath(state_dir),
            http,
            to_native(fleet or FleetOptions(), _native.FleetOptions()),
            to_native(provider, _native.ProviderOptions()) if provider else None,
            **given_paths(
                http_token_file=http_token_file,
                http_cert_file=http_cert_file,
                http_key_file=http_key_file,
            ),
        )
        self.address: str = server.address
        self.page: str | None = server.page_url(is_https=http_cert_file is not None)
        self._reader = Reader("sluice", mailbox, deliver)
        self._stop = finalizer(self, partial(_stop, server, self._reader))

    def close(self) -> None:
        """Stops at once, without draining, and makes the callbacks that are still due."""
        self._stop()
        self._reader.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _decision(note: _native.Note) -> Decision:
    return Decision(level_of(note), note.kind, note.subject, note.drain, note.message, note.reason)


def _lost_tasks(tasks: _native.LostTasks) -> LostTasks:
    return LostTasks(tasks.worker, tasks.count, tasks.preempted, tasks.max_requeues)


def _stop(server: _native.Coordinator, reader: Reader) -> None:
    server.close()
    reader.close()

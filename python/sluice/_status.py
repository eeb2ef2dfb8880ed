"""The shape of `sluice status --json`, which may gain fields. Times are Unix seconds."""

import time
from typing import TypedDict

from sluice._native import format_duration, format_size


class Forecast(TypedDict):
    notice_seconds: float | None
    estimated_seconds: float
    lost_bytes: int


class Unprotected(TypedDict):
    cause: str
    bytes: int
    reason: str


class WorkerStatus(TypedDict):
    name: str
    machine: str
    state: str
    bytes: int
    objects: int
    memory: int
    reserved: int
    deadline: float | None
    starts_at: float | None
    parking: bool
    at_risk: bool
    cannot_see_notices: str | None
    if_noticed_now: Forecast | None
    suspect: bool
    zone: str
    spare_bytes: int
    unprotected_bytes: int
    unprotected: list[Unprotected]
    bucket: str | None
    cannot_use_bucket: str | None


class DrainReport(TypedDict):
    id: int
    worker: str
    source: str
    outcome: str
    noticed_at: float
    deadline: float | None
    first_byte_at: float | None
    finished_at: float | None
    estimated_seconds: float | None
    saved_bytes: int
    remaining_bytes: int
    lost_bytes: int
    lost_objects: int
    lost_keys: list[str]
    lost_because: str
    abandoned_tasks: int
    sent_to: dict[str, int]
    deadline_is_firm: bool
    copied_early_bytes: int
    restarted_tasks: int
    restarted_shuffles: int
    safe_bytes: int
    bytes_without_room: int
    bytes_without_time: int


class Loss(TypedDict):
    worker: str
    at: float
    lost_bytes: int
    lost_objects: int
    lost_keys: list[str]
    cause: str
    drain: int | None
    id: int


class Protection(TypedDict):
    mode: str
    recommended: str
    recommended_because: str


class Status(TypedDict):
    workers: list[WorkerStatus]
    machines: dict[str, int]
    drains: list[DrainReport]
    drained_machines: list[str]
    vanished_bytes: int
    losses: list[Loss]
    protection: Protection
    held_bytes: int
    awaited_workers: list[str]


def describe_loss(loss: Loss) -> str:
    ago = format_duration(max(0.0, time.time() - loss["at"]))
    objects = f"{loss['lost_objects']} object{'' if loss['lost_objects'] == 1 else 's'}"
    size = format_size(loss["lost_bytes"])
    return f"{loss['worker']} lost {size} in {objects} {ago} ago: {loss['cause']}"

"""What `status` and `doctor` return: dictionaries that a notebook shows as tables."""

import html
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypedDict

from sluice import DrainReport, WorkerStatus
from sluice._native import format_duration, format_size
from sluice._status import Protection, describe_loss

_DRAINS_SHOWN = 20
_KEYS_SHOWN = 5


class WorkerForecast(TypedDict):
    name: str
    bytes: int  # of the keys that have no copy outside the wave
    sizes_are_measured: bool
    notice_seconds: float | None
    estimated_seconds: float
    lost_bytes: int
    immovable_keys: list[str]


class WaveForecast(TypedDict):
    unprotected: dict[str, str]  # why, by the worker's name
    wave: list[WorkerForecast]
    lost_bytes: int
    protection: Protection


class StatusTables(dict[str, Any]):
    def _repr_html_(self) -> str:
        workers = _table(
            ["Worker", "State", "Holds", "Keys", "If noticed now"],
            (
                [one["name"], _state(one), format_size(one["bytes"]), one["objects"], _outlook(one)]
                for one in self["workers"]
            ),
        )
        drains = _table(
            ["Drain", "Worker", "Notice from", "Outcome", "Saved", "Lost", "Started again"],
            map(_drain_row, self["drains"][-_DRAINS_SHOWN:]),
        )
        notes = "".join(f"<p>{html.escape(line)}</p>" for line in self._notes())
        return workers + notes + (drains if self["drains"] else "")

    def _notes(self) -> Iterator[str]:
        # A scheduler of release 0.1.0 has none of these fields.
        for worker in self["workers"]:
            for part in worker.get("unprotected", ()):
                if self["protection"]["mode"] != "off":
                    size = format_size(part["bytes"])
                    yield f"{worker['name']} has {size} unprotected: {part['reason']}."
        for loss in self.get("losses", ())[-_DRAINS_SHOWN:]:
            keys = loss["lost_keys"][:_KEYS_SHOWN]
            more = ", …" if loss["lost_objects"] > len(keys) else ""
            yield f"{describe_loss(loss)} ({', '.join(keys)}{more})."
        yield from _advice(self.get("protection"))


class ForecastTables(dict[str, Any]):
    def _repr_html_(self) -> str:
        wave = _table(
            ["Worker", "At stake", "Notice", "Drain", "Would lose", "Cannot be moved"],
            map(_forecast_row, self["wave"]),
        )
        return "".join(f"<p>{html.escape(line)}</p>" for line in self._summary()) + wave

    def __str__(self) -> str:
        losses = (
            f"  {one['name']} would lose {format_size(one['lost_bytes'])}"
            f" of {format_size(one['bytes'])}"
            + (f"; it cannot move {', '.join(keys)}" if (keys := one["immovable_keys"]) else "")
            for one in self["wave"]
            if one["lost_bytes"]
        )
        return "\n".join([*self._summary(), *losses])

    def _summary(self) -> list[str]:
        lost = format_size(self["lost_bytes"]) if self["lost_bytes"] else "nothing"
        names = ", ".join(one["name"] for one in self["wave"]) or "no worker"
        return [
            *(f"{name} is unprotected: {why}" for name, why in self["unprotected"].items()),
            f"A wave over {names} would lose {lost}, if no replacement came.",
            *_advice(self.get("protection")),
        ]


def _advice(protection: Protection | None) -> Iterator[str]:
    if protection and (because := protection["recommended_because"]):
        yield f'This cluster needs protect="{protection["recommended"]}", since {because}.'


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        texts = (html.escape(str(cell)) for cell in cells)
        return "".join(f'<{tag} style="text-align:left">{text}</{tag}>' for text in texts)

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in rows)
    return f"<table><thead><tr>{row('th', headings)}</tr></thead><tbody>{body}</tbody></table>"


def _state(worker: WorkerStatus) -> str:
    if (deadline := worker["deadline"]) is not None:
        return f"{worker['state']}, {format_duration(max(0, deadline - time.time()))} left"
    return "parking" if worker["parking"] and worker["state"] == "running" else worker["state"]


def _outlook(worker: WorkerStatus) -> str:
    # A scheduler of release 0.1.0 knows no buckets.
    if why := worker.get("cannot_use_bucket"):
        return f"{'it cannot be used' if worker['bucket'] else 'it cannot use the bucket'}: {why}"
    if why := worker["cannot_see_notices"]:
        return f"unprotected: it cannot see notices from {why}"
    if (forecast := worker["if_noticed_now"]) is None:
        return ""
    if forecast["lost_bytes"]:
        return f"would lose {format_size(forecast['lost_bytes'])}"
    return f"could be saved in {format_duration(forecast['estimated_seconds'])}"


def _drain_row(drain: DrainReport) -> list[object]:
    lost = drain["lost_because"] and f"{format_size(drain['lost_bytes'])}: {drain['lost_because']}"
    # A scheduler of release 0.1.0 does not count them.
    counts = {"tasks": drain.get("restarted_tasks"), "shuffles": drain.get("restarted_shuffles")}
    restarted = ", ".join(f"{kind}: {count}" for kind, count in counts.items() if count)
    saved = "" if drain["outcome"] == "cancelled" else format_size(drain["saved_bytes"])
    return [drain["id"], drain["worker"], drain["source"], drain["outcome"], saved, lost, restarted]


def _forecast_row(worker: WorkerForecast) -> list[object]:
    notice = worker["notice_seconds"]
    return [
        worker["name"],
        format_size(worker["bytes"]) + ("" if worker["sizes_are_measured"] else " (Dask's guess)"),
        "none" if notice is None else format_duration(notice),
        "" if notice is None else format_duration(worker["estimated_seconds"]),
        format_size(worker["lost_bytes"]),
        ", ".join(worker["immovable_keys"]),
    ]

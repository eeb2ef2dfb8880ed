"""Tells the core who holds each object or actor, whenever that changes."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sluice._host import Holders, Host, copies_reported
from sluice._native import Immovability

# Ray's objects never change, and an actor's state is sent only once.
_VERSION = 1


class Report(NamedTuple):
    size: int
    holders: Holders
    immovable_because: str = ""
    recompute_seconds: float | None = None
    immovability: Immovability = Immovability.lasting


class Reporter:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.reported: dict[str, Report] = {}

    def report(self, reports: Mapping[str, Report]) -> None:
        changed = {key: one for key, one in reports.items() if one != self.reported.get(key)}
        for event in copies_reported(
            ((key, _VERSION, size, recompute_seconds), holders, cause, immovability)
            for key, (size, holders, cause, recompute_seconds, immovability) in changed.items()
        ):
            self._host.post(event)
        for key, report in changed.items():
            if report.holders:
                self.reported[key] = report
            else:
                self.reported.pop(key, None)

    def report_again(self, only_on: int | None = None) -> None:
        reports = {
            key: one for key, one in self.reported.items() if only_on in (None, *one.holders)
        }
        for key in reports:
            del self.reported[key]
        self.report(reports)


def holders_among(nodes: Iterable[str], ids: Mapping[str, int]) -> Holders:
    return tuple(sorted({ids[node] for node in nodes if node in ids}))

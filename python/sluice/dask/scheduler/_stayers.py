"""Keeps the core's view of the workers that stay up to date, at a small cost to the scheduler."""

import time

from sluice.dask.scheduler._copies import Copies
from sluice.dask.scheduler._members import Members
from sluice.dask.scheduler._sizes import Sizes

_SCAN_EVERY_SECONDS = 0.5
# Scanning takes at most this share of the scheduler's time, however many keys there are.
_SHARE_OF_TIME = 0.01
# Sizes and recompute times cost more to find than holders, and short-lived keys need neither.
_MEASURE_EVERY_SECONDS = 5.0


class StayerScans:
    def __init__(self, members: Members, copies: Copies, sizes: Sizes, protects: bool) -> None:
        self._members = members
        self._copies = copies
        self._sizes = sizes
        self._protects = protects
        self._scan_at = self._measure_at = 0.0

    def run_if_due(self) -> None:
        began = time.monotonic()
        if began < self._scan_at:
            return
        self._copies.refresh()
        if self._protects:
            self._update_costs(began)
        took = time.monotonic() - began
        self._scan_at = began + max(_SCAN_EVERY_SECONDS, took / _SHARE_OF_TIME)

    def _update_costs(self, now: float) -> None:
        holders = [one for one in self._members if one.ws.has_what and not one.leaving]
        is_due = now >= self._measure_at
        if is_due or self._copies.has_lost_an_input:
            self._copies.has_lost_an_input = False
            self._copies.estimate_again(holders)
        if is_due:
            self._measure_at = now + _MEASURE_EVERY_SECONDS
            # An unlisted worker is measured too, since its total decides whether it is listed.
            for member in holders:
                self._sizes.request(member)

"""The settings of a spot-aware worker, as keywords: see docs/platforms.md."""

import os
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal, TypedDict

from sluice import _native
from sluice._error import Error
from sluice._policy import Duration, duration_text


class NoticeSettings(TypedDict, total=False):
    notice_source: Literal["auto", "aws", "gcp", "azure", "alibaba", "kubernetes", "signal"] | None
    metadata_url: str | None
    grace: Duration | None
    sigterm_grace: Duration | None
    notice_signal: int | str | None
    notice_file: str | os.PathLike[str] | None
    deadline: datetime | float | str | None
    lead: Duration | None
    drain_on_risk: bool | None
    acknowledge: bool | None


def notice_texts(
    spot_aware: bool, given: Mapping[str, object], table: Iterable[tuple[str, str, str]]
) -> dict[str, str] | None:
    """Returns None unless `spot_aware`. Raises Error, naming the setting, if one is wrong."""
    kinds = {name: value_name for name, value_name, _ in table}
    texts = {}
    for name, value in given.items():
        if name not in kinds:
            raise Error(f"{name}: there is no such setting")
        if value is None:
            continue
        if not spot_aware:
            raise Error(f"{name}: it needs spot_aware")
        texts[name] = _text(kinds[name], value)
    _native.check_notice_settings(texts)
    return texts if spot_aware else None


def _text(kind: str, value: object) -> str:
    if kind == "DURATION" and isinstance(value, int | float):
        return duration_text(value)
    if kind == "TIME" and isinstance(value, datetime):
        value = value.timestamp()
    # Unix seconds are read only as a whole number.
    return f"{value // 1:.0f}" if kind == "TIME" and isinstance(value, float) else str(value)

from dataclasses import asdict, dataclass
from typing import Literal, TypeAlias

from sluice import _native

# Seconds, or text such as "1m30s".
Duration: TypeAlias = float | str
# Bytes, or text such as "4GiB".
Size: TypeAlias = int | str


def to_seconds(duration: Duration) -> float:
    return _native.parse_duration(duration_text(duration))


def optional_seconds(duration: Duration | None) -> float | None:
    return None if duration is None else to_seconds(duration)


def to_bytes(size: Size) -> int:
    return _native.parse_size(str(size))


def duration_text(duration: Duration) -> str:
    return duration if isinstance(duration, str) else f"{duration:f}s"


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The `[policy]` table of docs/drains.md. A field that is None keeps its default."""

    hold: Literal["replacement", "latest", "none"] | None = None
    while_holding: Literal["work", "pause"] | None = None
    margin: Duration | None = None
    safety_factor: float | None = None
    max_bandwidth: str | None = None
    early_copy: Literal["auto", "all", "sample"] | None = None
    protect: Literal["off", "short-notice", "no-notice"] | None = None

    def __post_init__(self) -> None:
        _native.Core(policy_settings(self))


def protects(policy: Policy | None) -> bool:
    """Returns whether the core may ask for spare copies."""
    return policy_settings(policy).get("protect", "off").strip().lower() != "off"


def policy_settings(policy: Policy | None) -> dict[str, str]:
    """The policy as the extension reads it."""
    fields = asdict(policy) if policy else {}
    return {
        name: duration_text(value) if name == "margin" else str(value)
        for name, value in fields.items()
        if value is not None
    }

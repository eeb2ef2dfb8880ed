"""Settings by name. A flag or an argument beats Dask's config under `sluice.*`."""

import difflib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, Self

import dask.config
from distributed.utils import parse_ports

from sluice import Error, Policy, _native
from sluice._page import FILE_SETTINGS

# Each row is a setting's name, the name of its value in the help (empty for a switch), and its
# help.
WORKER_SETTINGS = [
    ("spot_aware", "", "Watch for termination notices, and take SIGTERM as one"),
    *_native.notice_settings(),
    ("machine_id", "ID", "The machine that this worker runs on (default: the platform's id)"),
    ("zone", "NAME", "Spare copies prefer another zone (default: the platform's)"),
    ("park_size", "SIZE", "Run no tasks, and keep this much on disk of what would be lost"),
    ("park_url", "URL", "Have the cluster keep in s3://BUCKET/PREFIX what would be lost"),
    ("transfer_port", "PORT", "The port for data, or a range FIRST:LAST (default: any)"),
]
SCHEDULER_SETTINGS = [
    ("http", "HOST:PORT", "On a scheduler: serve the live page and /metrics here"),
    *FILE_SETTINGS,
    ("secret_file", "FILE", "A secret that also opens the page; prefer --http-token-file"),
]
_SCHEDULER_NAMES = [name for name, _, _ in SCHEDULER_SETTINGS]
_VALUE_NAMES = {name: value_name for name, value_name, _ in WORKER_SETTINGS}
_NOTICE_NAMES = {name for name, _, _ in _native.notice_settings()}
# For these, the default is the opposite of what "none" or "off" would ask for.
_CHOICES = {
    "early_copy": "auto, all or sample",
    "while_holding": "work or pause",
    "notice_source": "signal, which polls no platform",
}
POLICY_NAMES = {policy_field.name for policy_field in fields(Policy)}


def _configured() -> dict[str, Any]:
    table = dask.config.get("sluice", None) or {}
    if not isinstance(table, Mapping):
        raise Error(f"Dask's config has {table!r} for sluice, which must be a table of settings")
    config = {str(name).replace("-", "_"): value for name, value in table.items()}
    _check_names(config, [*_VALUE_NAMES, *POLICY_NAMES, *_SCHEDULER_NAMES])
    return {name: _as_meant(name, value) for name, value in config.items()}


def _as_meant(name: str, value: object) -> object:
    """Dask reads `none` as None, and YAML reads `off` and `no` as False. None means not set."""
    if name in POLICY_NAMES and str(value).lower() in ("off", "no"):
        value = False
    if value is not None and value is not False:
        return value
    if name == "hold":
        return "none"
    if name == "margin" and value is False:
        return 0
    typed_none = os.environ.get(f"DASK_SLUICE__{name.upper()}", "").lower() == "none"
    if name in _CHOICES and (value is False or typed_none):
        raise Error(f"{name}: it cannot be none or off; give {_CHOICES[name]}, or leave it out")
    if name == "grace" and value is False:
        raise Error("grace: it cannot be off; give a duration, such as 0s")
    return value if _VALUE_NAMES.get(name) == "" else None


def _check_names(given: Mapping[str, object], known: list[str]) -> None:
    for name in given.keys() - known:
        hint = "".join(
            f"; did you mean {near}?" for near in difflib.get_close_matches(name, known, 1)
        )
        raise Error(f"{name}: there is no such setting{hint}")


def configured_policy() -> Policy | None:
    given = {name: value for name, value in _configured().items() if name in POLICY_NAMES}
    given = {name: value for name, value in given.items() if value is not None}
    if given.get("margin") is True:
        raise Error("margin: give a duration, such as 5s")
    return Policy(**given) if given else None


def configured_park_url() -> str:
    return str(_configured().get("park_url") or "")


def worker_flags(flags: Mapping[str, object]) -> dict[str, object]:
    return {name: value for name, value in flags.items() if name not in _SCHEDULER_NAMES}


def page_settings(flags: Mapping[str, object]) -> dict[str, str]:
    config = _configured()
    values = {name: flags.get(name) or config.get(name) for name in _SCHEDULER_NAMES}
    return {name: str(value) for name, value in values.items() if value is not None}


def _text(name: str, value: object) -> str:
    kind = _VALUE_NAMES[name]
    if kind and (value is True or isinstance(value, list | tuple | dict)):
        raise Error(f"{name}: {value!r} is no {kind.lower()}")
    if name in ("machine_id", "zone") and not isinstance(value, str | int):
        raise Error(f"{name}: it was read as {value!r}; put it in quotes")
    if kind in ("SIZE", "PORT") and isinstance(value, float) and value.is_integer():
        return str(int(value))
    if kind == "DURATION" and isinstance(value, int | float):
        return f"{value:f}s"
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


@dataclass(frozen=True)
class Settings:
    """One worker's settings. By default a worker watches for no notice, and only receives data."""

    spot_aware: bool = False
    notices: dict[str, str] = field(default_factory=dict)
    machine_id: str = ""
    zone: str = ""
    park_size: int = 0
    ports: tuple[int, ...] = (0,)
    park_url: str = ""

    @classmethod
    def read(cls, given: Mapping[str, object]) -> Self:
        """Raises Error, naming the setting, if one is wrong. None means not given."""
        _check_names(given, [*_VALUE_NAMES])
        given = {name: value for name, value in given.items() if value is not None}
        texts = {
            name: _text(name, value)
            for name, value in (_configured() | given).items()
            if name in _VALUE_NAMES and value is not None
        }

        def parsed(name: str, parse: Any, default: str) -> Any:
            try:
                return parse(texts.get(name, default))
            except (Error, ValueError) as error:
                raise Error(f"{name}: {error}") from None

        spot_aware = parsed("spot_aware", _native.parse_bool, "false")
        # One config may serve both spot and other workers, so only explicit flags are refused.
        if not spot_aware and (idle := _NOTICE_NAMES & given.keys()):
            raise Error(f"{min(idle)}: it needs spot_aware")
        notices = {name: text for name, text in texts.items() if name in _NOTICE_NAMES}
        _native.check_notice_settings(notices)
        return cls(
            spot_aware=spot_aware,
            notices=notices,
            machine_id=texts.get("machine_id", ""),
            zone=texts.get("zone", ""),
            park_size=parsed("park_size", _native.parse_size, "0"),
            ports=tuple(parsed("transfer_port", parse_ports, "0")),
            park_url=parsed(
                "park_url", lambda url: url and _native.parse_bucket_address(url)[0], ""
            ),
        )

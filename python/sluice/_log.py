import logging

from sluice._native import LogLevel, Note

logger = logging.getLogger("sluice")

_LEVELS = {
    LogLevel.debug: logging.DEBUG,
    LogLevel.info: logging.INFO,
    LogLevel.warning: logging.WARNING,
    LogLevel.error: logging.ERROR,
}


def level_of(note: Note) -> int:
    return _LEVELS[note.level]


def log_note(note: Note, to: logging.Logger = logger) -> None:
    fields = {name: getattr(note, name) for name in ("kind", "subject", "drain", "reason")}
    to.log(level_of(note), "%s", note.text, extra={"decision": fields} if note.kind else None)

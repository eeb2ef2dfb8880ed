import logging

from sluice._native import LogLevel, Note

logger = logging.getLogger("sluice")

_LEVELS = {
    LogLevel.debug: logging.DEBUG,
    LogLevel.info: logging.INFO,
    LogLevel.warning: logging.WARNING,
    LogLevel.error: logging.ERROR,
}


def log_note(note: Note, to: logging.Logger = logger) -> None:
    fields = {name: getattr(note, name) for name in ("kind", "subject", "drain", "reason")}
    to.log(_LEVELS[note.level], "%s", note.text, extra={"decision": fields} if note.kind else None)

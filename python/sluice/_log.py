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
    to.log(_LEVELS[note.level], "%s%s", f"drain {note.drain}: " if note.drain else "", note.text)

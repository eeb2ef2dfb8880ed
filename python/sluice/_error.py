from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """The one exception that Sluice raises on purpose.

    `code` is "invalid_argument", "not_found", "no_room", "refused", "unreachable", "protocol",
    "corrupt", "cancelled" or "io". Later releases may add values.
    """

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code


@contextmanager
def naming(setting: str) -> Iterator[None]:
    """Puts the setting's name before the message of an Error that is raised within."""
    try:
        yield
    except Error as error:
        raise Error(f"{setting}: {error}", error.code) from None

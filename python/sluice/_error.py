from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager


class Error(Exception):
    """The one exception that Sluice raises on purpose.

    `code` is "invalid_argument", "not_found", "no_room", "refused", "unreachable", "protocol",
    "corrupt", "cancelled", "io" or "timed_out". Later releases may add values.
    """

    # With "not_found": the object did exist, and went with the last worker that held it.
    is_lost: bool = False

    def __init__(self, message: str, code: str = "invalid_argument") -> None:
        super().__init__(message)
        self.code = code


class BatchError(Error):
    """Some items of a batch have failed, and all others have succeeded.

    As an Error, it is the failure of the first.
    """

    # By the item's index in the batch.
    failures: Mapping[int, Error]
    # From `get_many`: each key's bytes, or None where it has failed.
    results: Sequence[bytes | None] = ()


@contextmanager
def naming(setting: str) -> Iterator[None]:
    """Puts the setting's name before the message of an Error that is raised within."""
    try:
        yield
    except Error as error:
        raise Error(f"{setting}: {error}", error.code) from None

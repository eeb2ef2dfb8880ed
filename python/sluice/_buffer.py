from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import Buffer as _Exporter
else:
    _Exporter = object


class _Array(Protocol):
    """NumPy's types declare the buffer protocol only for Python 3.12 and later."""

    @property
    def __array_interface__(self) -> dict[str, Any]: ...


Buffer: TypeAlias = _Exporter | _Array

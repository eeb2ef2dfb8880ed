"""A host's copy of the core's record of losses."""

from collections.abc import Iterable

from sluice import _native


class LossRecords:
    """Holds what the core has asked to be remembered, so that another core can be given it."""

    def __init__(self) -> None:
        self._losses: dict[int, _native.LossRecord] = {}
        self._pages: dict[tuple[int, int], _native.LostPage] = {}
        self.keys: set[str] = set()
        # It grows with every change.
        self.revision = 0

    def restore(self, event: _native.LossesRestored) -> None:
        self._losses = {loss[0]: loss for loss in event.losses}
        for page in event.pages:
            self._replace(page)

    def note_command(self, command: "_native.Command") -> None:
        match command:
            case _native.RememberLoss(record=loss):
                self._losses[loss[0]] = loss
            case _native.ForgetLoss():
                self._losses.pop(command.loss, None)
            case _native.RememberLostPage():
                self._replace(command.page)
            case _:
                return
        self.revision += 1

    def event(self) -> _native.LossesRestored:
        return _native.LossesRestored([*self._losses.values()], [*self._pages.values()])

    def _replace(self, page: "_native.LostPage") -> None:
        loss, number, objects = page
        if before := self._pages.pop((loss, number), None):
            self.keys.difference_update(_keys_of(before[2]))
        if objects:
            self._pages[loss, number] = page
            self.keys.update(_keys_of(objects))


def _keys_of(objects: "Iterable[_native.ObjectInfo]") -> Iterable[str]:
    return (info[0] for info in objects)

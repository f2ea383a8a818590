"""Copies of user code within one process, with state as separate as a worker's would be."""

import io
import pickle
from types import CodeType, ModuleType
from typing import Any, TypeVar

from amr.records.pickling import DriverPickler

T = TypeVar("T")


def separate_copy(item: T) -> T:
    """Copy what shipping copies: instances, closures, and the globals of a script or a test.

    Classes stay themselves, because cloudpickle would write their copies over the originals.
    """
    kept: list[Any] = []
    stream = io.BytesIO()
    with _Keeping(stream, kept) as pickler:
        pickler.dump(item)
    stream.seek(0)
    copied: T = _Restoring(stream, kept).load()
    return copied


class _Keeping(DriverPickler):
    def __init__(self, stream: io.BytesIO, kept: list[Any]) -> None:
        super().__init__(stream)
        self._kept = kept

    def persistent_id(self, item: Any) -> int | None:
        if not isinstance(item, type | CodeType | ModuleType):
            return None
        self._kept.append(item)
        return len(self._kept) - 1


class _Restoring(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, kept: list[Any]) -> None:
        super().__init__(stream)
        self._kept = kept

    def persistent_load(self, index: int) -> Any:
        return self._kept[index]

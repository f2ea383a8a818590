"""Copies of user code within one process, with state as separate as a worker's would be."""

import io
import pickle
from types import CodeType, ModuleType
from typing import TypeVar

from amr.caller.generators import is_generator
from amr.caller.refusal import is_mock
from amr.records.pickling import DriverPickler

T = TypeVar("T")
_DEFINITIONS = (type, CodeType, ModuleType)


def separate_copy(item: T) -> T:
    """Copy what shipping copies: instances, closures, and the globals of a script or a test.

    Classes stay themselves, because cloudpickle would write their copies over the originals. So do
    mocks, which cannot be copied, and random generators, which each task sets and puts back.
    """
    kept: list[object] = []
    stream = io.BytesIO()
    with _Keeping(stream, kept) as pickler:
        pickler.dump(item)
    stream.seek(0)
    copied: T = _Restoring(stream, kept).load()
    return copied


class _Keeping(DriverPickler):
    def __init__(self, stream: io.BytesIO, kept: list[object]) -> None:
        super().__init__(stream)
        self._kept = kept

    def persistent_id(self, item: object) -> int | None:
        if not (is_mock(item) or is_generator(item) or isinstance(item, _DEFINITIONS)):
            return None
        self._kept.append(item)
        return len(self._kept) - 1


class _Restoring(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, kept: list[object]) -> None:
        super().__init__(stream)
        self._kept = kept

    def persistent_load(self, index: int) -> object:
        return self._kept[index]

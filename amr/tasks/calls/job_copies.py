"""Copies of user code within one process, with state as separate as a worker's would be."""

import io
import pickle
from types import CodeType, FunctionType, ModuleType
from typing import TypeVar

from amr.caller.code_names import names_in
from amr.caller.functions import holds_one_result
from amr.caller.generators import is_generator
from amr.caller.origins import home_of, is_named_in
from amr.caller.refusal import is_mock
from amr.records.pickling import DriverPickler

T = TypeVar("T")
_DEFINITIONS = (type, CodeType, ModuleType)
_POOLS = frozenset({"ProcessPoolExecutor", "Pool", "Process", "multiprocessing"})


def separate_copy(item: T) -> T:
    """Copy what shipping copies: instances, closures, and the globals of a script or a test.

    Classes stay themselves, because cloudpickle would write their copies over the originals. So do
    mocks, which cannot be copied, and random generators, which each task sets and puts back.
    """
    stream = io.BytesIO()
    with _Keeping(stream, keeps_functions=False) as pickler:
        pickler.dump(item)
    if pickler.names & _POOLS:
        # A pool of processes sends a function by its name, which leads to the original.
        stream = io.BytesIO()
        with _Keeping(stream, keeps_functions=True) as pickler:
            pickler.dump(item)
    stream.seek(0)
    copy: T = Restoring(stream, pickler.kept).load()
    return copy


class _Keeping(DriverPickler):
    def __init__(self, stream: io.BytesIO, keeps_functions: bool) -> None:
        super().__init__(stream)
        self._keeps_functions = keeps_functions
        self.kept: list[object] = []
        self.names: set[str] = set()
        """The names in the code that was met."""

    def persistent_id(self, item: object) -> int | None:
        is_kept = is_mock(item) or is_generator(item) or isinstance(item, _DEFINITIONS)
        is_kept = is_kept or holds_one_result(item)
        for one in list(vars(item).values()) if isinstance(item, type) else [item]:
            if type(one) is FunctionType:
                self.names |= names_in(one.__code__).every
        if self._keeps_functions and type(item) is FunctionType:
            is_kept = is_named_in(home_of(item), item)
        if not is_kept:
            return None
        self.kept.append(item)
        return len(self.kept) - 1


class Restoring(pickle.Unpickler):
    """Loads a pickle whose persistent ids are places in a list."""

    def __init__(self, stream: io.BytesIO, kept: list[object]) -> None:
        super().__init__(stream)
        self._kept = kept

    def persistent_load(self, index: int) -> object:
        return self._kept[index]

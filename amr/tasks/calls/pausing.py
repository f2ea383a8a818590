"""Keeps a paused generator's surroundings away from the code that runs while it is paused.

A task is a chain of generators: the source, the map, the combiner, the sink. They take turns, a
block of pairs at a time. A map that is paused inside `with decimal.localcontext(prec=6)` would lend
that precision to the combiner, and the answer would depend on where a block happens to end.

- What lives in context variables, as the state of `decimal` and NumPy does, is kept apart by
  `isolated`, which gives each link of the chain its own.
- Anything else that a `with` or a `finally` undoes, such as a lock or a warning filter, is shared
  by the whole process. So if more of the user's code is waiting for the pairs, a call that is
  paused in such a block runs to its end first, and its pairs are `held_back` until then.
"""

import decimal
import dis
import gc
import io
import re
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextvars import Context, copy_context
from functools import lru_cache, partial
from types import BuiltinMethodType, CodeType, GeneratorType, MethodType
from typing import TypeVar

from amr.model.errors import writing_to
from amr.model.stores import BlockSink
from amr.records.pickling import pack, unpack
from amr.tasks.combine.kernels import has_kernel
from amr.tasks.stage import Stage

T = TypeVar("T")

_MOST_HELD_BYTES = 4 << 20
_NEVER = object()


def isolated(items: Iterable[T]) -> Iterator[T]:
    """Draw the items in a copy of the context variables as they are now."""
    context = copy_context()
    context.run(decimal.setcontext, decimal.getcontext().copy())  # Users change it in place.
    return _drawn_in(context, iter(items))


def _drawn_in(context: Context, items: Iterator[T]) -> Iterator[T]:
    try:
        yield from iter(partial(context.run, next, items), _NEVER)
    finally:
        if isinstance(items, Generator):
            context.run(items.close)


def feeds_user_code(stage: Stage, phase: str) -> bool:
    """Whether the pairs of this phase go on to the user's combiner, partitioner or sink."""
    if phase != "map" or not stage.options.reducers:
        return not isinstance(stage.sink, BlockSink)
    calls_combiner = stage.combines and not has_kernel(stage.job.reduce)
    return calls_combiner or callable(stage.options.partition)


def is_inside_with(source: object) -> bool:
    """Whether a generator that feeds `source` is paused in a `with` block, other than a file's.

    One that has a `finally` counts as well, since that is a `with` written by hand.

    A paused generator holds the `__exit__` of each block that it is in, and the iterators that it
    is drawing from. Those of `map`, `zip` and `partial` are in a tuple.
    """
    waiting, seen = [source], set()
    while waiting:
        holder = waiting.pop()
        if isinstance(holder, GeneratorType) and holder.gi_suspended and _undoes(holder.gi_code):
            return True
        for held in gc.get_referents(holder):
            if isinstance(held, MethodType | BuiltinMethodType):
                leave = getattr(type(held.__self__), "__exit__", None)
                is_exit = leave is not None and held.__name__ == getattr(leave, "__name__", None)
                if is_exit and not isinstance(held.__self__, io.IOBase):
                    return True
            elif id(held) not in seen and (
                hasattr(type(held), "__next__")
                or (type(held) is tuple and not isinstance(holder, GeneratorType | tuple))
            ):
                seen.add(id(held))
                waiting.append(held)
    return False


@lru_cache(maxsize=256)
def _undoes(code: CodeType) -> bool:
    """Whether a `finally` in this code does more than set local variables."""
    is_in_finally = False
    for step in dis.get_instructions(code):
        if step.opname in ("PUSH_EXC_INFO", "WITH_EXCEPT_START", "CHECK_EXC_MATCH", "RERAISE"):
            # Every handler starts with the first. A `with` and an `except` go on with the next two.
            is_in_finally = step.opname == "PUSH_EXC_INFO"
        elif is_in_finally and re.match("CALL|(STORE|DELETE)_(?!FAST)", step.opname):
            return True
    return False


def held_back(blocks: Iterable[T], scratch: str | None) -> Iterator[T]:
    """Yield the blocks once the last is made. What does not fit in memory waits in a file."""
    with tempfile.SpooledTemporaryFile(_MOST_HELD_BYTES, dir=scratch) as file:
        sizes = []
        for block in blocks:
            with writing_to(scratch):
                sizes.append(file.write(pack(block)))
        file.seek(0)
        for size_bytes in sizes:
            yield unpack(file.read(size_bytes))

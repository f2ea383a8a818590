"""`amr.Files(subfolder=function)`: deals the pairs of one part into subfolders.

The pairs wait in one scratch file, from which the subfolders' parts are written one after another.
So a task has one part open at a time, however many subfolders there are.
"""

import os
import re
import reprlib
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from numbers import Integral
from typing import IO

from amr.model.checks import name_of
from amr.model.columns import Pairs, as_list
from amr.model.context import beat
from amr.model.errors import OutputError, writing_to
from amr.records.pickling import pack, unpack

_MOST_NAME_BYTES = 255
_BLOCK_BYTES = 1 << 18
_MISTAKES = {
    r"^/|(?:^|/)\.\.(?:/|\Z)": "leads out of the output folder",
    r"\A\Z|//|/\Z": "has an empty name in it",
    r"(?:^|/)[._]": "has a name that starts with a dot or _, which readers pass over",
    r"(?:^|/)part-(?:[mr]-)?\d{5}": "could be the name of a part",
    r"[\\\x00-\x1f\ud800-\udfff]": "holds a backslash, a control character or broken Unicode",
}


def by_subfolder(
    blocks: Iterable[Pairs], function: Callable[[object], object], scratch: str | None
) -> Iterator[tuple[str, Iterator[Pairs]]]:
    """Yield each subfolder's name with its pairs, in their order. Read them before going on."""
    pieces: dict[str, list[tuple[int, int]]] = {}
    with writing_to(scratch or tempfile.gettempdir()):
        held = tempfile.TemporaryFile(dir=scratch, buffering=0)  # noqa: SIM115
    with held:
        for pairs in blocks:
            keys, values = as_list(pairs.keys), as_list(pairs.values)
            rows = defaultdict(list)
            for row, name in enumerate(map(function, keys)):
                rows[name if type(name) is str else _text(name, function, keys[row])].append(row)
            for name, own in rows.items():
                if name not in pieces:
                    _check(name, function, keys[own[0]])
                data = pack(([keys[row] for row in own], [values[row] for row in own]))
                pieces.setdefault(name, []).append((held.tell(), len(data)))
                with writing_to(scratch or tempfile.gettempdir()):
                    while data:  # A nearly full disk takes some, and then raises.
                        data = data[held.write(data) :]
        for name, places in pieces.items():
            yield name, _joined(held, places)


def _joined(held: IO[bytes], places: list[tuple[int, int]]) -> Iterator[Pairs]:
    """Yield a subfolder's pieces, which may be single pairs, as blocks of a useful size."""
    block, block_bytes = Pairs([], []), 0
    for offset, size_bytes in places:
        keys, values = unpack(os.pread(held.fileno(), size_bytes, offset))
        block.keys.extend(keys)
        block.values.extend(values)
        beat()
        if (block_bytes := block_bytes + size_bytes) >= _BLOCK_BYTES:
            yield block
            block, block_bytes = Pairs([], []), 0
    yield block


def _text(name: object, function: object, key: object) -> str:
    if isinstance(name, str):
        return str.__str__(name)
    if isinstance(name, os.PathLike | Integral | date):
        return str(name)
    raise _refusal(name, function, key, "is no text, integer or date")


def _check(name: str, function: object, key: object) -> None:
    for pattern, reason in _MISTAKES.items():
        if re.search(pattern, name):
            raise _refusal(name, function, key, reason)
    if max(map(len, name.encode().split(b"/"))) > _MOST_NAME_BYTES:
        raise _refusal(name, function, key, f"has a name of over {_MOST_NAME_BYTES} bytes")


def _refusal(name: object, function: object, key: object, reason: str) -> OutputError:
    return OutputError(
        f"subfolder={name_of(function)} gave {name!r:.300} for the key {reprlib.repr(key)}, which "
        f'{reason}.\nReturn a name such as "2024" or "year=2024/month=1". For any short text, '
        'use "key=" + urllib.parse.quote(text, safe="").'
    )

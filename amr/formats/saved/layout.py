"""The bytes of a part in the "amr" format, version 1. Later releases must go on reading it.

    header   MAGIC, then the version in 2 bytes
    blocks   each a pickle of (keys, values), two lists; under zstd if the index says so
    index    msgpack: "compression", "blocks" as [bytes, pairs, checksum], and "classes"
    trailer  the index's length and checksum, 8 bytes each, then MAGIC again

Numbers are little-endian and checksums are XXH3. The index comes last, so a part is written in one
pass, and one that was cut is found when the run is planned. No pickle is loaded unless its checksum
is right.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import msgpack
import zstandard
from xxhash import xxh3_64_intdigest

from amr.formats.saved.classes import SavedClass, dumps
from amr.formats.storage.input_file import InputFile
from amr.formats.text.limits import BLOCK_BYTES
from amr.model.columns import Pairs, as_list
from amr.model.errors import InputError

MAGIC = b"\x89amr\r\n\x1a\n"
VERSION = 1
_HEADER = struct.Struct("<8sH")
_TRAILER = struct.Struct("<QQ8s")


class Block(NamedTuple):
    """Where a block is. `first` is the number of its first pair in the file, from 1."""

    offset: int
    size_bytes: int
    checksum: int
    first: int


class Index(NamedTuple):
    """What a part holds."""

    compression: str | None
    blocks: list[Block]
    classes: list[SavedClass]


class PartEncoder:
    """Gives the bytes of one part: `header`, then `encode` for each block, then `footer`."""

    header = _HEADER.pack(MAGIC, VERSION)

    def __init__(self, compression: str | None) -> None:
        self._compression = compression
        self._blocks: list[tuple[int, int, int]] = []
        self._classes: dict[type, int] = {}

    def encode(self, pairs: Pairs) -> bytes:
        """Return the bytes of some pairs."""
        return b"".join(self._pieces(as_list(pairs.keys), as_list(pairs.values)))

    def footer(self) -> bytes:
        """Return the index and the trailer."""
        classes = list(map(SavedClass.of, self._classes))
        fields = {"compression": self._compression, "blocks": self._blocks, "classes": classes}
        index: bytes = msgpack.packb(fields)
        return index + _TRAILER.pack(len(index), xxh3_64_intdigest(index), MAGIC)

    def _pieces(self, keys: list[object], values: list[object]) -> Iterator[bytes]:
        data = dumps((keys, values), self._classes)
        if len(data) > 4 * BLOCK_BYTES and (half := len(keys) // 2):
            del data
            yield from self._pieces(keys[:half], values[:half])
            yield from self._pieces(keys[half:], values[half:])
            return
        if self._compression:
            data = zstandard.compress(data, 1)
        self._blocks.append((len(data), len(keys), xxh3_64_intdigest(data)))
        yield data


def read_index(file: InputFile) -> Index:
    """Return the index of a part, or refuse a file that is foreign, newer or cut."""
    with file.open(seeks=True) as stored:
        header = stored.read(_HEADER.size)
        if not MAGIC.startswith(header[: len(MAGIC)]):
            raise InputError(
                f"{file.name} is not in amr's own format.\namr.saved reads only what "
                'amr.Files(folder, format="amr") wrote. For others, use amr.text, amr.csv, '
                "amr.jsonl or amr.parquet."
            )
        end = file.size_bytes - _TRAILER.size
        if end < _HEADER.size:
            raise _damaged(file, "cut short, or is not in amr's own format")
        if (version := _HEADER.unpack(header)[1]) != VERSION:
            raise InputError(
                f"{file.name} has version {version} of amr's format, and this release reads "
                f"version {VERSION}. Upgrade amr."
            )
        stored.seek(end)
        size_bytes, checksum, magic = _TRAILER.unpack(stored.read(_TRAILER.size))
        if magic != MAGIC or size_bytes > end:
            raise _damaged(file, "cut short, or something was added to it")
        index = msgpack.unpackb(_checked(file, stored, end - size_bytes, size_bytes, checksum))
    blocks, offset, first = [], _HEADER.size, 1
    for block_bytes, pairs, checksum in index["blocks"]:
        blocks.append(Block(offset, block_bytes, checksum, first))
        offset, first = offset + block_bytes, first + pairs
    if offset != end - size_bytes:
        raise _damaged(file, "longer or shorter than its index says")
    return Index(index["compression"], blocks, [SavedClass(*one) for one in index["classes"]])


def read_block(file: InputFile, stored: BinaryIO, block: Block, compression: str | None) -> bytes:
    """Return the pickle of a block."""
    data = _checked(file, stored, block.offset, block.size_bytes, block.checksum)
    return zstandard.decompress(data) if compression else data


def _checked(file: InputFile, stored: BinaryIO, offset: int, size: int, checksum: int) -> bytes:
    stored.seek(offset)
    if xxh3_64_intdigest(data := stored.read(size)) != checksum:
        raise _damaged(file, f"damaged: the checksum of the bytes from {offset:,} on is wrong")
    return data


def _damaged(file: InputFile, how: str) -> InputError:
    return InputError(f"{file.name} is {how}.\nCopy it again, or run the job that wrote it again.")

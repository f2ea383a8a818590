"""Reads parts in the "amr" format. A record is a pair, and a split is a run of blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from amr.formats.saved.classes import loads, resolved
from amr.formats.saved.layout import Block, read_block, read_index
from amr.formats.storage.input_file import InputFile
from amr.formats.storage.paths import Paths
from amr.formats.storage.splitting import FileSource, spread
from amr.model.errors import InputError
from amr.model.stores import Chunk, Split, numbered


@dataclass(frozen=True)
class Blocks:
    """Some blocks of a part, with the driver's own classes for those that the part lists."""

    file: InputFile
    compression: str | None
    classes: tuple[type, ...]
    blocks: list[Block]


class Saved(FileSource):
    """The source that `saved` returns."""

    def cut(self, file: InputFile, split_bytes: int) -> list[Split]:
        """Cut a part between its blocks."""
        index = read_index(file)
        with _unpickling(file):
            classes = resolved(index.classes)
        runs: list[list[Block]] = [[]]
        for block in index.blocks:
            if runs[-1] and block.offset - runs[-1][0].offset >= split_bytes:
                runs.append([])
            runs[-1].append(block)
        starts = [0, *(run[0].offset for run in runs[1:]), file.size_bytes]
        return [
            Split(Blocks(file, index.compression, classes, run), end - start, file.name)
            for run, start, end in zip(runs, starts, starts[1:], strict=False)
        ]

    def probes(self, split: Split, count: int, size_bytes: int) -> list[Split]:
        """Return some of a split's blocks, evenly spaced."""
        return [
            Split(replace(split.part, blocks=[block]), block.size_bytes, split.path)
            for block in spread(split.part.blocks, count)
        ]

    def chunks(self, split: Split) -> Iterator[Chunk]:
        """Yield lists of pairs."""
        part: Blocks = split.part
        framing_bytes = split.size_bytes - sum(block.size_bytes for block in part.blocks)
        with part.file.open(seeks=True) as stored:
            for block in part.blocks:
                data = read_block(part.file, stored, block, part.compression)
                with _unpickling(part.file):
                    pairs = list(zip(*loads(data, part.classes), strict=True))
                yield Chunk(pairs, numbered(part.file.name, block.first), block.size_bytes)
        yield Chunk([], numbered(part.file.name, 1), framing_bytes)


def saved(paths: Paths) -> Saved:
    """Read the pairs that `amr.Files(folder, format="amr")` wrote.

    They are pickles, and loading one can run any code: read only folders that you trust.
    """
    return Saved(paths)


@contextmanager
def _unpickling(file: InputFile) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(
            f"The pairs in {file.name} cannot be loaded: {type(error).__name__}: {error}.\n"
            "Their classes must be where they were when the pairs were written: install, import "
            "or define them first."
        ) from None

"""Drives sources and sinks as the engine does, without one."""

from contextlib import contextmanager

from amr.model.columns import Pairs
from amr.model.context import Context, Scope, entered


def saved(folder, content, name="in.txt"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def chunks_of(source, split_bytes=None, method="chunks"):
    """Return every chunk, having checked that each split's sizes add up."""
    chunks = []
    for split in source.plan(split_bytes, 2):
        own = list(getattr(source, method)(split))
        assert sum(chunk.size_bytes for chunk in own) == split.size_bytes
        chunks += own
    return chunks


def records_of(source, split_bytes=None):
    return [record for chunk in chunks_of(source, split_bytes) for record in chunk.records]


def rows_of(source, split_bytes=None):
    batches = chunks_of(source, split_bytes, "batches")
    return [row for chunk in batches for row in chunk.records.to_pylist()]


def places_of(source, split_bytes=None, method="chunks"):
    """Return the line or row number of every record."""
    return [
        int(chunk.place(index).split()[-1])
        for chunk in chunks_of(source, split_bytes, method)
        for index in range(len(chunk.records))
    ]


@contextmanager
def skipping(count=1000):
    """Allow bad records, and give the list that they are set aside in."""
    scope = Scope(Context({}, None, "map-0", 1), may_skip=count)
    with entered(scope):
        yield scope.skipped


def block_of(pairs):
    return Pairs([key for key, _ in pairs], [value for _, value in pairs])


def publish(files, *parts, overwrite=False, inputs=()):
    """Write each part, given as a list of blocks, and finish."""
    sink = files.begin(overwrite, list(map(str, inputs)))
    try:
        written = [sink.write_blocks(f"part-r-{n:05}", 1, part) for n, part in enumerate(parts)]
        sink.finish([receipt for receipt, _ in written], "{}")
    except BaseException:
        sink.abort()
        raise
    return [size_bytes for _, size_bytes in written]

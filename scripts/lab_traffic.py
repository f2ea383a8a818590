"""Sends a chosen traffic matrix through amr's shuffle. Shared by the scripts that measure it."""

import os
import random
import time

import amr

RECORD_BYTES = 8192

# Rows are mappers and columns are reducers; the numbers are relative.
PATTERNS = {
    "1x1": [[1]],
    "incast 4x1": [[1]] * 4,
    "all-to-all 4x4": [[1, 1, 1, 1]] * 4,
    "skewed 4x4": [[8, 4, 2, 1]] * 4,
}


def emit_row(row_bytes):
    """Yield random bytes for each reducer, mixed as a real mapper's would be."""
    reducers = [r for r, size in enumerate(row_bytes) for _ in range(round(size / RECORD_BYTES))]
    random.Random(0).shuffle(reducers)
    value = os.urandom(RECORD_BYTES)
    time.sleep(max(0, amr.context().params["start_s"] - time.monotonic()))
    for reducer in reducers:
        yield reducer, value


def count(key, values):
    yield key, len(values)


async def shuffle(engine, pattern, bytes_per_s, seconds):
    """Return the report of a run whose busiest link needs about that many seconds."""
    busiest = max(*map(sum, pattern), *map(sum, zip(*pattern, strict=True)))
    rows = [[cell / busiest * bytes_per_s * seconds for cell in row] for row in pattern]
    result = await engine.run(
        amr.Job(map=emit_row, reduce=count, partition=lambda key, reducers: key),
        amr.splits(*([row] for row in rows)),
        mappers=len(pattern),
        reducers=len(pattern[0]),
        network=bytes_per_s,
        compression="none",
        # All mappers start together, and a small buffer makes them send at once.
        params={"start_s": time.monotonic() + 0.3},
        memory=max(8_000_000, bytes_per_s),
    )
    return result.report

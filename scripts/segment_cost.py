"""Measures what one small segment costs at both ends of the shuffle, in CPU time.

Run as `python scripts/segment_cost.py`. Every host partitions, packs and compresses a sorted batch,
and every reducer receives, holds, opens and merges its share. No socket or user code is involved.
The fixed cost is what is left after taking away the time of the same pairs in large segments.
"""

import argparse
import time
from collections import defaultdict

import numpy as np
import pyarrow as pa

import amr
from amr.model.context import Pulse
from amr.model.settings.options import Options
from amr.records.batch import Batch
from amr.records.frames import Header, unseal
from amr.records.grouping import sort
from amr.records.values.columns import Values
from amr.tasks.reduce.attempt import in_order
from amr.tasks.reduce.sorter import Sorter
from amr.tasks.shuffle.output import ShuffleOutput
from amr.tasks.shuffle.partition import ByHash
from amr.tasks.stage import Stage, Tally


def shuffle(stage: Stage, hosts: int, pairs: int) -> tuple[int, float, float]:
    """Return the segments, and the CPU seconds of the senders and of the receivers."""
    rng, inboxes, send_s = np.random.default_rng(0), defaultdict(list), 0.0
    words = pa.array([f"word{n}" for n in range(1_000_000)], pa.large_string())
    for host in range(hosts):
        keys = words.take(rng.choice(len(words), pairs, replace=False))
        batch = sort(Batch.of(keys, Values.of(pa.array(rng.integers(0, 1000, pairs)))))
        began_s = time.process_time()
        ShuffleOutput(
            stage, ByHash(), Header(0, host, host), lambda n, s: inboxes[n].append(s), Tally()
        ).ship(batch)
        send_s += time.process_time() - began_s
    began_s, records = time.process_time(), 0
    for inbox in inboxes.values():
        inbox.sort(key=lambda segment: unseal(segment)[0])
        sorter = Sorter(stage, Tally(), Pulse())
        records += sum(block.records for block in in_order(stage, sorter, inbox))
    assert records == hosts * pairs
    return sum(map(len, inboxes.values())), send_s, time.process_time() - began_s


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--hosts", 1000), ("--reducers", 200), ("--pairs", 50)):
        parser.add_argument(name, type=int, default=default)
    given = parser.parse_args()
    print("| Compression | Segments | Seconds | Send, µs | Receive, µs | Fixed, µs |")
    print("|---|--:|--:|--:|--:|--:|")
    for compression in ("zstd", "none"):
        options = Options(reducers=given.reducers, compression=compression)
        stage = Stage(amr.Job(reduce=amr.Sum()), amr.zipf(1, 1), amr.Files("unused"), options, None)
        pairs = given.pairs * given.reducers
        count, send_s, receive_s = shuffle(stage, given.hosts, pairs)
        fewer, *large_s = shuffle(stage, given.hosts // 50, 50 * pairs)
        fixed_s = (send_s + receive_s - sum(large_s)) / (count - fewer)
        each = " | ".join(f"{s * 1e6:.0f}" for s in (send_s / count, receive_s / count, fixed_s))
        print(f"| {compression} | {count:,} | {send_s + receive_s:.1f} | {each} |", flush=True)


if __name__ == "__main__":
    main()

"""Times `amr.join` beside a hand-written `multiprocessing.Pool`, from CSV files to JSON Lines.

Each run is a whole process, and all must write the same lines. The Pool shuffles by hash through
pickled files, with both phases parallel and its dicts in memory.
"""

import argparse
import csv
import json
import os
import pickle
import random
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from multiprocessing import Pool
from pathlib import Path

WORKERS = 2
WAYS = ("pool", "shuffle", "spread", "broadcast", "auto")


def scatter(task):
    side, number = task
    buckets = [[] for _ in range(WORKERS)]
    with open(f"{side}/{number}.csv", newline="") as file:
        for row in csv.DictReader(file):
            buckets[zlib.crc32(row["user"].encode()) % WORKERS].append(row)
    for partition, rows in enumerate(buckets):
        Path(f"{side}-{number}-{partition}").write_bytes(pickle.dumps(rows))


def gather(partition):
    def rows(side):
        for number in range(WORKERS):
            yield from pickle.loads(Path(f"{side}-{number}-{partition}").read_bytes())

    table = defaultdict(list)
    for row in rows("right"):
        table[row["user"]].append(row)
    with open(f"pool/part-{partition}", "w") as file:
        for row in rows("left"):
            for match in table.get(row["user"], ()):
                file.write(json.dumps({"key": row["user"], "value": (row, match)}) + "\n")


def run(way):
    if way == "pool":
        os.makedirs(way, exist_ok=True)
        with Pool(WORKERS) as pool:
            pool.map(scatter, [(side, n) for side in ("left", "right") for n in range(WORKERS)], 1)
            pool.map(gather, range(WORKERS))
        return
    import amr

    amr.run_sync(
        amr.join("user", "user", strategy=way),
        amr.union(left="left", right="right"),
        mappers=WORKERS,
        reducers=WORKERS,
        output=amr.Files(way, format="jsonl"),
        overwrite=True,
    )


def make_input(sales, users):
    rng = random.Random(0)
    for side in ("left", "right"):
        os.mkdir(side)
    for number in range(WORKERS):
        with open(f"left/{number}.csv", "w") as file:
            file.write("order,user,item,cents\n")
            for n in range(number, sales, WORKERS):
                user, item, cents = (rng.randrange(most) for most in (users, 5000, 10**5))
                file.write(f"{n},u{user},item-{item},{cents}\n")
        with open(f"right/{number}.csv", "w") as file:
            file.write("user,name,city\n")
            file.writelines(f"u{n},name {n},city {n % 97}\n" for n in range(number, users, WORKERS))


def checksum(folder):
    total = 0
    for part in Path(folder).glob("part-*"):
        with part.open("rb") as file:
            total += sum(map(zlib.crc32, file))
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sales", type=int, default=1_000_000, help="left rows")
    parser.add_argument("--users", type=int, default=100_000, help="right rows")
    parser.add_argument("--run", choices=WAYS, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.run:
        run(flags.run)
        return
    script = os.path.abspath(__file__)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make_input(flags.sales, flags.users)
        print("| Join | Wall (s) | CPU (s) |\n|---|--:|--:|")
        for way in WAYS:
            began_s, cpu_s = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            subprocess.run([sys.executable, script, "--run", way], check=True)
            cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_s
            print(f"| {way} | {time.monotonic() - began_s:.2f} | {cpu_s:.2f} |", flush=True)
            if checksum(way) != checksum("pool"):
                sys.exit(f"{way} wrote other lines than the Pool.")


if __name__ == "__main__":
    main()

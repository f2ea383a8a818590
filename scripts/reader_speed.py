"""Times the readers on many small CSV files and on nested JSON Lines, beside dask.bag.

Usage: python scripts/reader_speed.py [--files 10000] [--lines 500000] [--repeats 3]

Each run is a whole process, with two workers. It prints the best wall and CPU times.
"""

import argparse
import csv
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path


def sales(row: dict[str, str]) -> list[tuple[str, int]]:
    return [(row["city"], int(row["cents"]))]


def tags(event: dict[str, dict[str, list[str]]]) -> list[tuple[str, int]]:
    return [(tag, 1) for tag in event["user"]["tags"]]


def rows_in(path: Path) -> Iterator[dict[str, str]]:
    with path.open(newline="") as file:
        yield from csv.DictReader(file)


def on_amr(form: str, folder: Path) -> dict[str, int]:
    import amr

    source = amr.csv(folder) if form == "csv" else amr.jsonl(folder)
    job = amr.Job(map=sales if form == "csv" else tags, reduce=amr.Sum())
    return amr.run_sync(job, source, mappers=2).to_dict()


def on_dask(form: str, folder: Path) -> dict[str, int]:
    import dask.bag as db

    def total(pairs: Iterator[tuple[str, int]]) -> list[Counter[str]]:
        sums = Counter[str]()
        for key, value in pairs:
            sums[key] += value
        return [sums]

    if form == "csv":
        paths = db.from_sequence(sorted(folder.iterdir()), npartitions=12)
        pairs = paths.map(rows_in).flatten().map(sales)
    else:
        pairs = db.read_text(f"{folder}/*", blocksize="8MB").map(json.loads).map(tags)
    return dict(sum(pairs.flatten().map_partitions(total).compute(num_workers=2), Counter()))


def write_inputs(root: Path, files: int, lines: int) -> None:
    draw = random.Random(0)
    (root / "csv").mkdir()
    (root / "jsonl").mkdir()
    for number in range(files):
        rows = (
            f"{n},city-{draw.randrange(500)},2024-03-{n % 28 + 1:02},{draw.randrange(1, 9999)}\n"
            for n in range(100)
        )
        (root / "csv" / f"{number:05}.csv").write_text("id,city,day,cents\n" + "".join(rows))
    with (root / "jsonl" / "events.jsonl").open("w") as file:
        for number in range(lines):
            user = {"name": f"user-{number}", "tags": draw.sample("abcdefgh", draw.randrange(4))}
            items = [{"sku": draw.randrange(999), "price": draw.choice([None, 9.95])}] * 2
            print(json.dumps({"id": number, "user": user, "items": items, "ref": None}), file=file)


def timed(*arguments: str) -> tuple[float, float, bytes]:
    cpu_s, start_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    answer = subprocess.check_output([sys.executable, __file__, "--one", *arguments])
    wall_s = time.perf_counter() - start_s
    return wall_s, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_s, answer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=10_000)
    parser.add_argument("--lines", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        engine, form, folder = args.one
        print(sorted((on_amr if engine == "amr" else on_dask)(form, Path(folder)).items()))
        return
    with tempfile.TemporaryDirectory() as root:
        write_inputs(Path(root), args.files, args.lines)
        for form in ("csv", "jsonl"):
            answers = set()
            for engine in ("amr", "dask.bag"):
                runs = [timed(engine, form, f"{root}/{form}") for _ in range(args.repeats)]
                walls, cpus, outputs = zip(*runs, strict=True)
                answers.update(outputs)
                print(f"{form:6}{engine:9}{min(walls):6.2f} s wall{min(cpus):6.2f} s CPU")
            assert len(answers) == 1, "The engines disagree."


if __name__ == "__main__":
    main()

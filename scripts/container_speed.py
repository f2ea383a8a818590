"""Times three jobs whose values are containers, beside a hand-written `multiprocessing.Pool`.

Run as `python scripts/container_speed.py`. Both sides run the same map and reduce functions on two
processes, and return a dict. `Pool` keeps everything in memory, and neither copies nor sorts.
"""

import argparse
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

WORKERS = 2
Pairs = Iterator[tuple[str, Any]]


def postings(line: str) -> Pairs:
    """Yield each word with its document and its positions there."""
    number, *words = line.split()
    document, positions = int(number), defaultdict(list)
    for position, word in enumerate(words):
        positions[word].append(position)
    for word, found in positions.items():
        yield word, (document, found)


def posting_list(word: str, found: Sequence[Any]) -> Pairs:
    """Yield a word's postings in order."""
    yield word, sorted(found)


def purchases(line: str) -> Pairs:
    """Yield an event's user, with a count, an amount that may be missing, and tags."""
    event = json.loads(line)
    yield event["user"]["id"], (1, event["order"]["amount"], event["tags"])


def summary(user: str, parts: Sequence[Any]) -> Pairs:
    """Add up counts and amounts, and unite tags."""
    count, total, tags = 0, 0, set()
    for events, amount, some in parts:
        count += events
        total += amount or 0
        tags.update(some)
    yield user, (count, total, sorted(tags))


def stripes(line: str) -> Pairs:
    """Yield each word with the counts of its neighbours."""
    words = line.split()[1:]
    for place, word in enumerate(words):
        stripe: dict[str, int] = {}
        for other in words[max(0, place - 2) : place] + words[place + 1 : place + 3]:
            stripe[other] = stripe.get(other, 0) + 1
        yield word, stripe


def add_stripes(total: dict[str, int], stripe: dict[str, int]) -> dict[str, int]:
    """Add one stripe to another."""
    for word, count in stripe.items():
        total[word] = total.get(word, 0) + count
    return total


def merged_stripes(word: str, some: Sequence[Any]) -> Pairs:
    """Add up a word's stripes."""
    total: dict[str, int] = {}
    for stripe in some:
        for other, count in stripe.items():
            total[other] = total.get(other, 0) + count
    yield word, total


class Case(NamedTuple):
    """`reduce` is the combiner too if the job `combines`. A `fold` stands for both."""

    input: str
    map: Callable[[str], Pairs]
    reduce: Callable[[str, Sequence[Any]], Pairs]
    combines: bool = False
    fold: Callable[[Any, Any], Any] | None = None


CASES = {
    "inverted index": Case("text", postings, posting_list),
    "nested JSON": Case("events", purchases, summary, combines=True),
    "stripes, combiner": Case("text", stripes, merged_stripes, combines=True),
    "stripes, Fold": Case("text", stripes, merged_stripes, fold=add_stripes),
}


def write_inputs(folder: Path, scale: float) -> None:
    """Write eight files of each kind."""
    rng, words = random.Random(0), [f"w{n}" for n in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def line(number: int) -> str:
        return " ".join([str(number), *rng.choices(words, cum_weights=weights, k=40)])

    def event(number: int) -> str:
        user = {"id": f"u{rng.randrange(20_000)}", "country": "NO"}
        order = {"id": number, "amount": rng.choice([None, 5, rng.randrange(400) / 4])}
        tags = rng.sample(words[:30], rng.randrange(4))
        return json.dumps({"user": user, "order": order, "tags": tags})

    for name, make, count in (("text", line, 6_000), ("events", event, 100_000)):
        (folder / name).mkdir(exist_ok=True)
        count = int(count * scale)
        for part in range(8):
            lines = map(make, range(part * count, (part + 1) * count))
            (folder / name / f"{part}.txt").write_text("\n".join(lines))


def on_amr(case: Case, folder: Path) -> dict[str, Any]:
    """Run a case with default options."""
    import amr

    reduce = amr.Fold(case.fold) if case.fold else case.reduce
    job = amr.Job(map=case.map, reduce=reduce, combiner=case.reduce if case.combines else None)
    return amr.run_sync(job, folder, mappers=WORKERS, reducers=WORKERS).to_dict()


def _table(case: Case, pairs: Iterable[tuple[str, Any]], reduces: bool) -> dict[str, Any]:
    table: dict[str, Any] = {} if case.fold else defaultdict(list)
    if fold := case.fold:
        for key, value in pairs:
            table[key] = fold(table[key], value) if key in table else value
        return table
    for key, value in pairs:
        table[key].append(value)
    if reduces:
        return dict(pair for key, values in table.items() for pair in case.reduce(key, values))
    return table


def _map_file(case: Case, path: Path) -> list[dict[str, Any]]:
    with path.open() as lines:
        table = _table(case, (pair for line in lines for pair in case.map(line)), case.combines)
    parts: list[dict[str, Any]] = [{} for _ in range(WORKERS)]
    for key, value in table.items():
        parts[zlib.crc32(key.encode()) % WORKERS][key] = value
    return parts


def _reduce_part(case: Case, tables: Sequence[dict[str, Any]]) -> dict[str, Any]:
    pairs: Iterable[tuple[str, Any]] = (pair for table in tables for pair in table.items())
    if not (case.combines or case.fold):
        pairs = ((key, value) for key, values in pairs for value in values)
    return _table(case, pairs, reduces=True)


def on_pool(case: Case, folder: Path) -> dict[str, Any]:
    """Run a case with both phases in parallel."""
    with multiprocessing.get_context("fork").Pool(WORKERS) as pool:
        mapped = pool.starmap(_map_file, [(case, path) for path in sorted(folder.iterdir())])
        parts = pool.starmap(_reduce_part, [(case, tables) for tables in zip(*mapped, strict=True)])
        pool.close()
        pool.join()
    return {key: value for part in parts for key, value in part.items()}


def measure(name: str, side: str, folder: str) -> tuple[float, float, bytes]:
    """Return the wall and CPU seconds of a whole process with its children, and its checksum."""
    before, began_s = os.times(), time.perf_counter()
    command = [sys.executable, __file__, "--case", name, "--side", side, "--folder", folder]
    checksum = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - began_s, sum(os.times()[2:4]) - sum(before[2:4]), checksum


def main() -> None:
    """Print a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1)
    for internal in ("--case", "--side", "--folder"):
        parser.add_argument(internal, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.side:
        case = CASES[given.case]
        answer = (on_amr if given.side == "amr" else on_pool)(case, Path(given.folder, case.input))
        sample = [answer[key] for key in sorted(answer)[::50]]
        print(len(answer), zlib.crc32(json.dumps(sample, sort_keys=True).encode()))
        return
    print("| Job | amr | Pool | Ratio | amr, CPU | Pool, CPU | Ratio |\n|---|" + "--:|" * 6)
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(Path(folder), given.scale)
        for name in CASES:
            ours, theirs = (measure(name, side, folder) for side in ("amr", "pool"))
            if ours[2] != theirs[2]:
                sys.exit(f"The answers for {name} differ.")
            times = zip(ours[:2], theirs[:2], strict=True)
            cells = " | ".join(f"{a:.1f} | {b:.1f} | {b / a:.2f}x" for a, b in times)
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

"""Word co-occurrence by pairs and by stripes, on 19 hosts as in Lin and Dyer's book (2010).

Both count how often two words stand within two places of each other. Pairs emits a record for each
such meeting. Stripes emits one for each word, with the counts of its neighbours. Both add up in
Python. A third job is pairs with the built-in `amr.Sum()`.
"""

import asyncio
import random
import tempfile
from itertools import accumulate
from pathlib import Path

import study

import amr

WINDOW = 2
WORDS, VOCABULARY, WORDS_PER_LINE = 600_000, 50_000, 20
HOSTS, CORES = 19, 2
BOOK_SPEEDUP = 5.7
BOOK_CUTS = {"pairs": 2.4, "stripes": 22.7}


def neighbourhoods(line):
    words = line.split()
    for at, word in enumerate(words):
        yield word, words[max(0, at - WINDOW) : at] + words[at + 1 : at + 1 + WINDOW]


def pairs(line):
    for word, neighbours in neighbourhoods(line):
        for neighbour in neighbours:
            yield (word, neighbour), 1


def add_counts(pair, counts):
    yield pair, sum(counts)


def stripes(line):
    for word, neighbours in neighbourhoods(line):
        yield word, {neighbour: neighbours.count(neighbour) for neighbour in neighbours}


def add_stripes(word, stripes):
    total = {}
    for stripe in stripes:
        for neighbour, count in stripe.items():
            total[neighbour] = total.get(neighbour, 0) + count
    yield word, total


JOBS = {
    "pairs": amr.Job(map=pairs, combiner=add_counts, reduce=add_counts),
    "stripes": amr.Job(map=stripes, combiner=add_stripes, reduce=add_stripes),
    "pairs, Sum()": amr.Job(map=pairs, reduce=amr.Sum()),
}


def write_text(path, words):
    """Write lines of words that follow Zipf's law, each drawn with no regard to the one before."""
    rng, ranks = random.Random(0), range(1, VOCABULARY + 1)
    vocabulary, weights = [f"w{rank}" for rank in ranks], [*accumulate(1 / rank for rank in ranks)]
    with open(path, "w") as file:
        for _ in range(words // WORDS_PER_LINE):
            print(*rng.choices(vocabulary, cum_weights=weights, k=WORDS_PER_LINE), file=file)


async def measure(paths, repeat):
    source = amr.text(paths)
    size_bytes = sum(path.stat().st_size for path in paths)
    table = await amr.compare(
        JOBS,
        source,
        combine=["off", "task"],  # "task" is how Hadoop combines.
        cluster=amr.Cluster(HOSTS, CORES),
        network="1Gbit/s",
        # One split for each core, so that a combiner sees as much of the text as it can.
        split_size=max(size_bytes // (HOSTS * CORES) + 1, 10_000),
        repeat=repeat,
    )
    reports = [report for row in table.rows for report in row["reports"]]
    return [
        run | {"keys": report["counters"]["reduce_input_groups"]}
        for run, report in zip(table.runs, reports, strict=True)
    ]


def report(runs):
    seconds = study.medians(runs, "seconds", "job", "combine")
    records = study.medians(runs, "shuffle_records", "job", "combine")
    study.show("Seconds, by combine", seconds, "{:.3f}")
    study.show("Records shuffled", records, "{:,.0f}")
    study.show("Bytes on the wire", study.medians(runs, "wire_bytes", "job", "combine"), "{:,.0f}")
    speedup = "stripes, times as fast as pairs"
    beside = {
        (speedup, "amr"): seconds["pairs", "task"] / seconds["stripes", "task"],
        (speedup, "book"): BOOK_SPEEDUP,
    }
    for job, cut in BOOK_CUTS.items():
        name = f"{job}, cut in records by the combiner"
        beside[name, "amr"], beside[name, "book"] = records[job, "off"] / records[job, "task"], cut
    study.show("Beside Lin and Dyer", beside, "{:.1f}")
    keys = study.medians(runs, "keys", "job")
    most = {(job, "cut"): records[job, "off"] / keys[job,] for job in BOOK_CUTS}
    study.show("If the whole text were one split", most, "{:.1f}")

    figure, (time, book) = study.panels("Time (s)", "Beside Lin and Dyer (factor)")
    draw_bars(time, {(job, f'combine="{mode}"'): s for (job, mode), s in seconds.items()}, "{:.2f}")
    draw_bars(book, {(n.replace(", ", ",\n"), who): x for (n, who), x in beside.items()}, "{:.1f}")
    study.save("pairs_stripes", runs, figure)


def draw_bars(axes, cells, template):
    """Draw `{(row, one of two columns): number}`."""
    rows, columns = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    for column, shift, colour in zip(columns, (-0.2, 0.2), study.COLOURS, strict=False):
        places, widths = [n + shift for n in range(len(rows))], [cells[row, column] for row in rows]
        bars = axes.barh(places, widths, 0.38, color=colour, label=column)
        axes.bar_label(bars, fmt=template, padding=3)
    axes.set_yticks(range(len(rows)), rows)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.grid(False, axis="y")
    axes.legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.08))


if __name__ == "__main__":
    parser = study.flags(__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="text to use in place of the made-up")
    given = parser.parse_args()
    if missing := [str(path) for path in given.files if not path.is_file()]:
        parser.error(f"not a file: {', '.join(missing)}")
    with tempfile.TemporaryDirectory() as folder:
        if not given.files:
            given.files = [Path(folder, "text.txt")]
            write_text(given.files[0], int(WORDS * given.scale))
        report(asyncio.run(measure(given.files, given.repeat)))

"""The time of a skewed job and of a skewed join under each remedy, as the skew grows.

Keys follow Zipf's law. The job finds each key's highest value. The join gives each record the row
of its key in a table of 10,000 rows.
"""

import asyncio

import study

import amr

EXPONENTS = (0.5, 1, 1.5)
HOSTS, KEYS = 16, 10_000
JOB_RECORDS, JOIN_RECORDS = 3_000_000, 300_000

HIGHEST, SHUFFLE = amr.Job(reduce=amr.Max()), amr.join(0, 0, strategy="shuffle")
BACKUPS = {"none": False, "backups": True}
# Each is a comparison, in which the one thing that has labels is the remedy.
SWEEPS = [
    ("job", HIGHEST, {"combine": "off", "backups": BACKUPS}),
    ("job", HIGHEST, {"combine": "off", "partition": ["balanced", "spread"]}),
    ("job", HIGHEST, {"combine": {"combiner": "node"}}),
    ("join", SHUFFLE, {"backups": BACKUPS}),
    ("join", SHUFFLE, {"partition": ["balanced"]}),
    ("join", {name: amr.join(0, 0, strategy=name) for name in ("spread", "broadcast")}, {}),
]


async def measure(scale, repeat):
    def records(count, exponent):
        return amr.zipf(int(count * scale), KEYS, exponent, value_range=(0, 999))

    rows = [(f"key-{number}", f"the row of key {number}") for number in range(KEYS)]
    sources = {
        "job": {e: records(JOB_RECORDS, e) for e in EXPONENTS},
        "join": {e: amr.union(left=records(JOIN_RECORDS, e), right=rows) for e in EXPONENTS},
    }
    runs = []
    async with amr.Engine(cluster=amr.Cluster(HOSTS), network="1Gbit/s") as engine:
        for work, job, options in SWEEPS:
            table = await amr.compare(job, sources[work], engine=engine, repeat=repeat, **options)
            [remedy] = set(table.varied) - {"source"}
            reports = [report for row in table.rows for report in row["reports"]]
            for run, report in zip(table.runs, reports, strict=True):
                labels = {"work": work, "exponent": run.pop("source"), "remedy": run.pop(remedy)}
                # On the virtual clock, nothing but the partitioner's sample comes before the map.
                sample_s = report["stages"][0]["timing"]["critical_path"]["start"]
                runs.append(labels | run | {"sample_seconds": sample_s})
    return runs


def report(runs):
    figure, grid = study.panels("Highest value of each key", "Join with a table of 10,000 rows")
    for axes, work in zip(grid, ("job", "join"), strict=True):
        own = [run for run in runs if run["work"] == work]
        seconds = study.medians(own, "seconds", "remedy", "exponent")
        imbalance = study.medians(own, "imbalance", "remedy", "exponent")
        study.show(f"The {work}: seconds, by exponent", seconds, "{:.3f}")
        sampling = study.medians(own, "sample_seconds", "remedy", "exponent")
        study.show(f"The {work}: seconds of that spent on a sample", sampling, "{:.3f}")
        study.show(f"The {work}: busiest reducer's records over the mean", imbalance, "{:.2f}")
        study.draw_lines(axes, seconds)
        axes.set(xlabel="Zipf exponent", xticks=EXPONENTS, ylabel="Time (s)", ylim=(0, None))
        axes.legend(title="remedy", frameon=False)
    study.save("skew", runs, figure)


if __name__ == "__main__":
    given = study.flags(__doc__).parse_args()
    report(asyncio.run(measure(given.scale, given.repeat)))

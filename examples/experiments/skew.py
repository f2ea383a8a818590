"""The time of a skewed job and of a skewed join under each remedy, as the skew grows.

Keys follow Zipf's law. One job finds each key's highest value with a built-in aggregator, and
another its lowest and highest with one written in Python. The join gives each record the row of its
key in a table.
"""

import asyncio

import study
from matplotlib.lines import Line2D

import amr

EXPONENTS = (0.5, 1, 1.5)
HOSTS, KEYS = 16, 10_000
JOB_RECORDS, JOIN_RECORDS = 1_500_000, 300_000


class Extremes(amr.Aggregator):
    def start(self, value):
        return value, value

    def merge(self, a, b):
        return min(a[0], b[0]), max(a[1], b[1])


JOBS = {"Max()": amr.Job(reduce=amr.Max()), "Python aggregator": amr.Job(reduce=Extremes())}
SHUFFLE = amr.join(0, 0, strategy="shuffle")
BACKUPS = {"none": False, "backups": True}
# Each is a comparison, in which the one thing that is varied is the remedy.
SWEEPS = [
    (work, job, options)
    for work, job in JOBS.items()
    for options in (
        {"combine": "off", "backups": BACKUPS},
        {"combine": "off", "partition": ["balanced", "spread"]},
        {"combine": {"combiner": "node"}},
    )
] + [
    ("join", SHUFFLE, {"backups": BACKUPS}),
    ("join", SHUFFLE, {"partition": ["balanced"]}),
    ("join", {name: amr.join(0, 0, strategy=name) for name in ("spread", "broadcast")}, {}),
]


async def measure(scale, repeat):
    def records(count, exponent):
        return amr.zipf(int(count * scale), KEYS, exponent, value_range=(0, 999))

    rows = [(f"key-{number}", f"the row of key {number}") for number in range(KEYS)]
    alone = {e: records(JOB_RECORDS, e) for e in EXPONENTS}
    both = {e: amr.union(left=records(JOIN_RECORDS, e), right=rows) for e in EXPONENTS}
    runs = []
    async with amr.Engine(cluster=amr.Cluster(HOSTS), network="1Gbit/s") as engine:
        for work, job, options in SWEEPS:
            sources = both if work == "join" else alone
            table = await amr.compare(job, sources, engine=engine, repeat=repeat, **options)
            [remedy] = set(table.varied) - {"source"}
            reports = [report for row in table.rows for report in row["reports"]]
            for run, report in zip(table.runs, reports, strict=True):
                labels = {"work": work, "exponent": run.pop("source"), "remedy": run.pop(remedy)}
                # On the virtual clock, nothing but the partitioner's sample comes before the map.
                sample_s = report["stages"][0]["timing"]["critical_path"]["start"]
                runs.append(labels | run | {"sample_seconds": sample_s})
    return runs


def report(runs):
    works = [*JOBS, "join"]
    figure, grid = study.panels(*works)
    for axes, work in zip(grid, works, strict=True):
        own = [run for run in runs if run["work"] == work]
        seconds = study.medians(own, "seconds", "remedy", "exponent")
        sampling = study.medians(own, "sample_seconds", "remedy", "exponent")
        imbalance = study.medians(own, "imbalance", "remedy", "exponent")
        study.show(f"{work}: seconds, by exponent", seconds, "{:.3f}")
        study.show(f"{work}: seconds of that spent on a sample", sampling, "{:.3f}")
        study.show(f"{work}: the busiest reducer's records over the mean", imbalance, "{:.2f}")

        study.draw_lines(axes, seconds)
        axes.get_lines()[0].set(markersize=11, linewidth=3.5)  # Backups may lie exactly on it.
        for line in axes.get_lines():
            remedy = line.get_label()
            if sampling[remedy, EXPONENTS[0]]:
                rest = [seconds[remedy, e] - sampling[remedy, e] for e in EXPONENTS]
                axes.plot(EXPONENTS, rest, ":", color=line.get_color())
        axes.set(xlabel="Zipf exponent", xticks=EXPONENTS, ylim=(0, None))
    grid[0].set_ylabel("Time (s)")
    lines, names = grid[0].get_legend_handles_labels()
    names[-1] += ", or broadcast for the join"
    dotted = Line2D([], [], linestyle=":", color="grey")
    figure.legend(
        [*lines, dotted], [*names, "less the sample"], loc="outside lower center", ncols=6
    ).set_frame_on(False)
    study.save("skew", runs, figure)


if __name__ == "__main__":
    given = study.flags(__doc__).parse_args()
    report(asyncio.run(measure(given.scale, given.repeat)))

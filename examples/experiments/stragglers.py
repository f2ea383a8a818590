"""Backup tasks and killed workers, beside the sort in Dean and Ghemawat's MapReduce paper (2004).

Hosts, splits, reducers, killed workers and the bandwidth between racks are a hundredth of the
paper's. The paper does not say how slow its stragglers were, or just when it killed its workers, so
the study tries several of each.
"""

import asyncio

import study

import amr
from amr.testing import Kill

HOSTS, CORES, SPLITS, REDUCERS = 18, 2, 150, 40
RECORDS, RECORD_BYTES = 600_000, 100
NETWORK = amr.Network("1Gbit/s", racks=2, oversubscription=12)
SLOWDOWNS = (1, 2, 4, 10, 30)
KILLED = ("host-4", "host-9")
KILLED_AT = (0.1, 0.3, 0.5, 0.7, 0.9)
PAPER_WITHOUT_BACKUPS, PAPER_WITH_KILLS = 0.44, 0.05


async def measure(scale, repeat):
    records = int(RECORDS * scale)
    # The keys are random, so their hash loads the reducers as evenly as the paper's ranges did.
    source = amr.zipf(records, keys=10**10, exponent=0, value_bytes=RECORD_BYTES - 16)
    split_bytes = max(-(-records // SPLITS), 1_000) * RECORD_BYTES
    async with amr.Engine(network=NETWORK, reducers=REDUCERS, split_size=split_bytes) as engine:

        async def sort(**options):
            return await amr.compare(amr.Job(), source, engine=engine, repeat=repeat, **options)

        clusters = {n: amr.Cluster(HOSTS, CORES, {"host-1": 1 / n}) for n in SLOWDOWNS}
        slowed = await sort(cluster=clusters, backups=[False, True])
        healthy_s = slowed.rows[1]["seconds"]
        kills = {at: [Kill(host, at=at * healthy_s) for host in KILLED] for at in KILLED_AT}
        killed = await sort(cluster=clusters[1], backups=True, faults={"never": [], **kills})
    return slowed.runs, killed.runs


def report(slowed, killed):
    seconds = study.medians(slowed, "seconds", "backups", "cluster")
    slow_s = {("backups" if on else "no backups", n): s for (on, n), s in seconds.items()}
    longer = {("amr", n): seconds[False, n] / seconds[True, n] - 1 for n in SLOWDOWNS}
    killed_s = study.medians(killed, "seconds", "faults")
    lost = {("amr", at): killed_s[at,] / killed_s["never",] - 1 for at in KILLED_AT}
    study.show("Seconds, by how many times as slow one host is", slow_s, "{:.3f}")
    study.show(f"Longer without backups (paper: {PAPER_WITHOUT_BACKUPS:+.0%})", longer, "{:+.0%}")
    title = f"Longer with {len(KILLED)} hosts killed at this share of the run"
    study.show(f"{title} (paper: {PAPER_WITH_KILLS:+.0%})", lost, "{:+.0%}")

    figure, (time, backups, kills) = study.panels(
        "Time (s)", "Longer without backups", f"Longer with {len(KILLED)} of {HOSTS} hosts killed"
    )
    for axes, points in ((time, slow_s), (backups, longer), (kills, lost)):
        study.draw_lines(axes, points)
    for axes in (time, backups):
        axes.set(xscale="log", xlabel="Times as slow, one host")
        axes.set_xticks(SLOWDOWNS, map(str, SLOWDOWNS))
        axes.minorticks_off()
    for axes, paper in ((backups, PAPER_WITHOUT_BACKUPS), (kills, PAPER_WITH_KILLS)):
        axes.axhline(paper, color="black", linestyle="--", lw=1, label=f"paper, {paper:.0%}")
        axes.yaxis.set_major_formatter("{x:.0%}")
    time.set_ylim(bottom=0)
    kills.set(xlabel="Share of the run at which they die", xticks=KILLED_AT)
    for axes in figure.axes:
        axes.legend(frameon=False)

    runs = [{"slowdown": run.pop("cluster"), "killed_at": "never"} | run for run in slowed]
    runs += [
        {"killed_at": run.pop("faults"), "slowdown": 1, "backups": True} | run for run in killed
    ]
    study.save("stragglers", runs, figure)


if __name__ == "__main__":
    given = study.flags(__doc__).parse_args()
    report(*asyncio.run(measure(given.scale, given.repeat)))

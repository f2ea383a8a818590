"""What a combiner gains from 4 to 256 hosts, when it runs by task, by host and by rack.

The job finds the highest reading of each of 10,000 weather stations. The input, its splits and the
reducers are the same at every size, and so is each host's share of its rack's uplink.
"""

import asyncio

import study
from matplotlib.ticker import LogLocator

import amr

HOSTS = (4, 16, 64, 256)
CORES = 4
READINGS = 8_000_000
RECORD_BYTES = 16  # What a record of amr.zipf counts for in `split_size`.


async def measure(scale, repeat):
    readings = int(READINGS * scale)
    # One split for each core of the largest cluster, unless that would make them tiny.
    split_records = max(-(-readings // (HOSTS[-1] * CORES)), 5_000)
    table = await amr.compare(
        amr.Job(reduce=amr.Max()),
        amr.zipf(readings, keys=10_000, exponent=0, value_range=(-500, 500)),
        cluster={f"{hosts} hosts": amr.Cluster(hosts, CORES) for hosts in HOSTS},
        combine=["off", "task", "node", "rack"],
        network=amr.Network("1Gbit/s", racks=4, oversubscription=10),
        reducers=32,
        split_size=split_records * RECORD_BYTES,
        repeat=repeat,
    )
    return table.runs


def report(runs):
    seconds = study.medians(runs, "seconds", "combine", "hosts")
    crossing = study.medians(runs, "cross_rack_bytes", "combine", "hosts")
    gains = {(mode, hosts): seconds["off", hosts] / s for (mode, hosts), s in seconds.items()}
    study.show("Seconds, by hosts", seconds, "{:.3f}")
    study.show('Times as fast as "off"', gains, "{:.2f}")
    study.show("Bytes between racks", crossing, "{:,.0f}")

    figure, grid = study.panels("Time (s)", 'Times as fast as "off"', "MB between racks")
    megabytes = {setting: size / 1e6 for setting, size in crossing.items()}
    for axes, points in zip(grid, (seconds, gains, megabytes), strict=True):
        study.draw_lines(axes, points)
        axes.set(xscale="log", xlabel=f"Hosts of {CORES} cores")
        axes.set_xticks(HOSTS, map(str, HOSTS))
        if points is gains:
            axes.set_ylim(bottom=0)
        else:
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", bottom=False, labelbottom=False, labelleft=False)
    grid[0].legend(title="combine", frameon=False)
    study.save("combining", runs, figure)


if __name__ == "__main__":
    given = study.flags(__doc__).parse_args()
    report(asyncio.run(measure(given.scale, given.repeat)))

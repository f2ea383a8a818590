"""Small runs on the virtual clock, whose times follow from counts."""

from functools import cache

import amr
from amr.testing import InlineEngine, Kill

COSTS = amr.Costs(task="5ms", map_record="100us", combine_record="2us", reduce_record="20us")
SUM = amr.Job(reduce=amr.Sum())


def numbers(records=8000, keys=300, **more):
    return amr.zipf(records, keys=keys, value_range=(0, 10**6), **more)


def run(job=SUM, source=None, **options):
    options = {"costs": COSTS, "clock": "virtual", "split_size": "4kB"} | options
    return InlineEngine().run_sync(job, source or numbers(), **options).report


@cache
def eventful():
    """Two racks that combine, a slow host with backups, and a killed host."""
    return run(
        cluster=amr.Cluster(4, cores=2, speeds={"host-3": 0.1}),
        network=amr.Network("1Mbit/s", racks=2, oversubscription=4),
        combine="rack",
        backups=True,
        faults=[Kill("host-1", at="50ms")],
    )

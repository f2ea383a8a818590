"""Measurements of made-up runs, whose right figures are known."""

from collections import Counter

from amr.cluster.layout import Layout
from amr.model.aggregators import Sum
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.report.figures import build_report
from amr.report.measurements import AttemptRecord, Measurements, PartitionLoad, Span, TransferRecord
from amr.schedule.tasks import Kind, Task, Try

MARKUP_KEYS = ["<script>window.ran=1</script>", "[bold]x", "$x$", "=1+1", "\x1b[31m", "$\\bad{$"]


def blank(**options):
    loads = [PartitionLoad() for _ in range(options["reducers"])]
    return Measurements(Options.of(options), Layout.of(Options.of(options)), partitions=loads)


def attempt(task, host, span, ending="committed", **more):
    return AttemptRecord(Try(Task.named(task), 1), host, span, ending, **more)


def measured(
    *, mappers=2, map_s=1.0, reduce_s=0.5, lag_s=0.0, cpu_share=1.0, keys=("the",), **options
):
    """Each mapper offers 300 kB to reducer 0 and 100 kB to reducer 1 as its only task ends."""
    stage = blank(mappers=mappers, reducers=2, **options)
    stage.job = Job(map=str.split, reduce=Sum())
    network = stage.options.links
    released_s = map_s + (max(mappers * 3e5, 4e5) / network.bytes_per_s if network else 0)
    received_s, cpu_s = released_s + lag_s, map_s * cpu_share
    stage.total_s = received_s + reduce_s
    for n in range(mappers):
        sending = Span(map_s, map_s, sent_bytes=400_000)
        stage.attempts.append(attempt(f"map-{n}", n, Span(0.0, map_s, cpu_s), closing=sending))
        stage.transfers += [
            TransferRecord(Kind.MAP, n, mappers + r, r, size, map_s, released_s, received_s)
            for r, size in enumerate((300_000, 100_000))
        ]
    for n, (records, emitted, groups) in enumerate(((75, 900, [60, 10, 5]), (25, 100, [20, 5]))):
        span = Span(received_s, stage.total_s, reduce_s)
        stage.attempts.append(attempt(f"reduce-{n}", mappers + n, span))
        stage.partitions[n] = PartitionLoad(
            records, emitted, len(groups), reduce_s, 0.1, 0.2, groups
        )
    stage.counters = Counter(
        map_input_records=10,
        map_output_records=1000,
        reduce_input_records=100,
        reduce_input_groups=5,
    )
    stage.hot_keys = [(key, 800 // 2**rank) for rank, key in enumerate(keys)]
    return stage


def report_of(*stages):
    return build_report(list(stages), sum(stage.total_s for stage in stages))

"""One reduce attempt: from the committed segments of a partition to its part of the output."""

import time
from collections.abc import Iterable, Iterator

from amr.model.context import Pulse, entered
from amr.records.batch import Batch
from amr.records.frames import unseal
from amr.records.grouping import Groups
from amr.report.measurements import PartitionLoad
from amr.schedule.tasks import Kind, Task, Try
from amr.tasks.part_output import write_part
from amr.tasks.reduce.paging import whole_groups
from amr.tasks.reduce.reduction import Reduction, Whole
from amr.tasks.reduce.secondary_sort import with_ranks, without_ranks
from amr.tasks.reduce.sorter import Sorter
from amr.tasks.reduce.spill import opened
from amr.tasks.shuffle.output import ShuffleOutput, heaviest_rows
from amr.tasks.stage import Stage, Tally


def run_reduce(
    stage: Stage, partition: int, attempt: int, segments: Iterable[bytes], pulse: Pulse
) -> Tally:
    """Reduce sealed segments, which must come in input order."""
    tally = Tally()
    load = tally.loads[partition] = PartitionLoad()
    began_s, cpu_s = time.monotonic(), time.process_time()
    with entered(stage.scope(Task(Kind.REDUCE, partition), attempt, None, tally, pulse)):
        sorter = Sorter(stage, tally, pulse)
        groups = whole_groups(in_order(stage, sorter, segments), stage)
        output = Reduction(stage, tally, pulse).run(_measured(groups, stage, tally, load, pulse))
        write_part(stage, "r", partition, attempt, output, tally)
    tally.counters["reduce_input_groups"] = load.groups
    load.cpu_seconds = time.process_time() - cpu_s
    load.reduce_seconds = time.monotonic() - began_s - load.sort_seconds
    return tally


def run_combine(
    stage: Stage,
    one: Try,
    segments: Iterable[bytes],
    output: ShuffleOutput,
    tally: Tally,
    pulse: Pulse,
) -> None:
    """Combine segments and send the result on: a rack's output, or a share of the hot keys."""
    is_rack = one.task.kind is Kind.COMBINE
    with entered(stage.scope(one.task, one.nth, None, tally, pulse)):
        sorter = Sorter(stage, tally, pulse)
        for block in in_order(stage, sorter, segments):
            for combined in sorter.combine(Groups.of_sorted(block)):
                output.forward(combined, counted=is_rack)
    if is_rack:  # It belongs to the map's side of the shuffle.
        for name in ("combine_input_records", "combine_output_records"):
            tally.counters[name] = tally.counters.pop(f"reduce_{name}", 0)
        tally.emitted.clear()


def in_order(stage: Stage, sorter: Sorter, segments: Iterable[bytes]) -> Iterator[Batch]:
    """Yield the rows of sealed segments in the order in which the reducer takes them."""
    order_by = stage.job.order_by
    if order_by is None and not (stage.combines or stage.merges):
        for segment in segments:
            sorter.add_sealed(segment)
    else:
        for batch in opened(map(unseal, segments), stage.block_bytes):
            sorter.add(batch if order_by is None else with_ranks(batch, order_by))
    yield from sorter.blocks() if order_by is None else map(without_ranks, sorter.blocks())


def _measured(
    groups: Iterator[Whole], stage: Stage, tally: Tally, load: PartitionLoad, pulse: Pulse
) -> Iterator[Whole]:
    kept = stage.options.reducers + 1
    while True:
        began_s = time.monotonic()
        whole = next(groups, None)
        load.sort_seconds += time.monotonic() - began_s
        pulse.beats += 1
        if whole is None:
            return
        weights = [whole.weight] if not isinstance(whole, Batch) else _heaviest(whole, kept)
        load.largest_groups = sorted(load.largest_groups + weights, reverse=True)[:kept]
        load.groups += len(whole) if isinstance(whole, Batch) else 1
        tally.counters["reduce_input_records"] += len(whole.values)
        yield whole


def _heaviest(batch: Batch, count: int) -> list[int]:
    weights = batch.row_weights
    return list(weights[heaviest_rows(weights, count)].tolist())

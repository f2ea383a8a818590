"""The ways in which `check_job` runs a job. Each differs from the plain run in one respect."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from amr.model.job import Job
from amr.tasks.combine.regrouping import GENERAL_FIX

PLAIN = {"mappers": 1, "reducers": 1, "combine": "off"}

_REPEAT_FIX = (
    "The job uses chance, the clock, or state that outlives a task. Keep state in an amr.Mapper or "
    "amr.Reducer, and seed chance from the record or the key."
)
_FORM_FIX = (
    "On a large input amr runs a copy of the map whose yields append to a list, and this map can "
    "tell. To keep it as written, wrap it: map=lambda record: your_map(record)"
)
_SPLITS_FIX = (
    "The map carries state from one record to the next, and every split starts afresh. "
    "Emit what you know of each record, and bring it together in the reducer."
)
_KEYS_FIX = (
    "State is shared between keys, and each reducer sees only some of them. Keep state within one "
    "call; or, for a result over all keys, run with reducers=1 and give check_job that too."
)
_ORDER_FIX = (
    "The job takes the first or last value, or keeps their order, which a combiner or a cluster "
    "does not keep. Choose with min or max, sort the values, or set order_by. If it has no "
    "combiner and is meant to follow input order, give check_job reorder=False."
)


@dataclass(frozen=True)
class Setting:
    """One way to run. `layout` lists the numbers of the records in each split."""

    how: str
    fix: str
    layout: Sequence[Sequence[int]]
    options: Mapping[str, object] = field(default_factory=dict)
    recombines: bool = False
    guarded: bool = False
    recompiles: bool = False

    @property
    def combines(self) -> bool:
        """Whether the combiner runs."""
        return "combine" in self.options


def plain_setting(count: int) -> Setting:
    """Return the setting that gives the reference answer for this many records."""
    return Setting("in one split, on one reducer, with no combiner", "", [range(count)])


def other_settings(job: Job, count: int, reorder: bool) -> Iterator[Setting]:
    """Yield the settings that must agree with the plain one, simplest cause first."""
    rng = random.Random(0)
    numbers = range(count)
    whole, cuts = [numbers], list(_cuts(numbers, rng))
    can_combine = any(one.can_combine for one, _ in job.stages())
    once = {"combine": "task"}

    yield Setting("run again in the same way", _REPEAT_FIX, whole)
    yield Setting("with the map recompiled, as on a large input", _FORM_FIX, whole, recompiles=True)
    for layout in cuts:
        yield Setting("in several splits", _SPLITS_FIX, layout, {"mappers": 3})
    yield Setting("on 3 reducers", _KEYS_FIX, whole, {"reducers": 3})
    # Unlike a hash, ranges are sure to part two keys.
    parted = {} if job.partition else {"partition": "range"}
    yield Setting("on 4 reducers", _KEYS_FIX, whole, {"reducers": 4, **parted})
    if can_combine:
        yield Setting("with the combiner run once", GENERAL_FIX, whole, once)
        for layout in cuts:
            yield Setting("with the combiner run on each split", GENERAL_FIX, layout, once)
        again = "with the combiner run again on its own output"
        yield Setting(again, GENERAL_FIX, whole, once, recombines=True)
    if reorder:
        yield Setting("in reverse order", _ORDER_FIX, [numbers[::-1]])
        for _ in range(3):
            yield Setting("in another order", _ORDER_FIX, [rng.sample(numbers, count)])
    tight = {"memory": 1, "mappers": 2, "reducers": 2, "combine": "node"}
    yield Setting("with so little memory that everything spills", GENERAL_FIX, cuts[-1], tight)
    if can_combine:
        yield Setting("with the guard of every run", GENERAL_FIX, whole, once, guarded=True)


def _cuts(numbers: range, rng: random.Random) -> Iterator[list[range]]:
    """Yield uneven splits. The last has a split for each record, if the records are few."""
    inner = numbers[1:]
    for edges in (inner[-1:], inner[:1], *(rng.sample(inner, min(n, len(inner))) for n in (2, 7))):
        starts = [0, *sorted(edges)]
        yield [numbers[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]

"""Answers the event loop by running tasks for real, each no more than once for the same inputs.

A map task's output does not depend on its host, so all splits are mapped at the loop's first
question. Where hosts combine across splits, a split's output is *held* unpartitioned, and the
closing of a host's attempt is a real *merge* of what landed there. All merges are run together once
the splits are dealt, and all tasks of a level once its inputs are known, which keeps this machine's
cores busy. If a failure then changes who has what, the work that was run in advance goes unused.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from amr.cluster.layout import HostId
from amr.executors.virtual.charging import failure_charged, part_of
from amr.executors.virtual.efforts import Effort, Failure, Need
from amr.executors.virtual.level_inputs import LevelInputs
from amr.executors.virtual.task_cache import CachedRuns, Wanted
from amr.model.settings.cluster import Costs
from amr.model.stores import Split
from amr.records.pickling import unpack
from amr.schedule.policy import Policy
from amr.schedule.tasks import Kind, Task, Try
from amr.tasks.orders import Handover, Order
from amr.tasks.recordings import Recording, Request
from amr.tasks.stage import Tally


class Keys(NamedTuple):
    """What tells the work of a stage from that of other runs in the same cache."""

    stage: Hashable
    splits: Sequence[Hashable]
    output: Hashable
    """Equal for two runs only if one can take the parts that the other wrote."""


class Plan(NamedTuple):
    """How the stage is being played."""

    policy: Policy
    handover: Handover | None
    """What a merge does with held output. None if map tasks partition their own."""
    open_attempts: Callable[[], list[list[Try]]]


class RealTasks:
    """The tasks of one stage."""

    def __init__(
        self, runs: CachedRuns, splits: Sequence[Split], keys: Keys, costs: Costs | None
    ) -> None:
        self._runs = runs
        self._splits = splits
        self._keys = keys
        self._costs = costs
        self._dealt: set[int] = set()
        self._partitioner: bytes | None = None
        self._outputs: dict[int, tuple[HostId, Recording]] = {}
        """What each closed attempt sent, and from where."""
        self._levels: dict[Kind, tuple[tuple[int, ...], LevelInputs]] = {}
        """For each level, the attempts that it reads and their segments."""

    async def hold_all(self) -> list[Recording]:
        """Map every split and hold its output. Return those that did not fail."""
        wanted = list(self._maps(Handover.HOLD))
        await self._runs.run(wanted)
        return list(filter(None, map(self._runs.recording, wanted)))

    async def answer(self, need: Need, plan: Plan) -> Effort | Failure:
        """Return what an order takes."""
        answers = {Kind.SAMPLE: self._answer_sample, Kind.MAP: self._answer_map}
        effort = await answers.get(need.tries[0].task.kind, self._answer_level)(need, plan)
        return failure_charged(effort, self._costs) if isinstance(effort, Failure) else effort

    async def _answer_sample(self, need: Need, plan: Plan) -> Effort | Failure:
        task = need.tries[0].task
        wanted = Wanted(
            (self._keys.stage, task, tuple(self._keys.splits), plan.policy.layout.mappers),
            task,
            lambda nth: Request(Order(0, (Try(task, nth),), True, self._splits)),
        )
        if isinstance(sampled := await self._runs.get(wanted), Failure):
            return sampled
        self._partitioner = sampled.partitioner
        return Effort(part_of(sampled, self._costs, closing=False), partitioner=sampled.partitioner)

    async def _answer_map(self, need: Need, plan: Plan) -> Effort | Failure:
        order, numbers = need.order, sorted(one.task.number for one in need.tries)
        holding, task, recordings = Handover.HOLD if plan.handover else None, None, []
        if order.tries:
            self._dealt.add(number := order.tries[0].task.number)
            mapped = await self._runs.get(self._map(number, holding), self._maps(holding))
            if isinstance(mapped, Failure):
                return mapped
            task, recordings = part_of(mapped, self._costs, closing=False), [mapped]
        if not order.close:
            return Effort(task)
        if plan.handover:
            recordings = self._held(numbers)
            merge = self._merge(numbers, recordings, plan.handover)
            if isinstance(merged := await self._runs.get(merge, self._merges(plan)), Failure):
                return merged
            recordings.append(merged)
        tally, sender = Tally(), recordings[-1]
        for recording in recordings:
            tally.absorb(unpack(recording.tally))
        if any(level.kind is Kind.COMBINE for level in plan.policy.levels):
            tally.sent.clear()  # The reducers get what the racks send.
        self._outputs[order.attempt] = order.host, sender
        return Effort(task, part_of(sender, self._costs, closing=True), tally)

    async def _answer_level(self, need: Need, plan: Plan) -> Effort | Failure:
        order, (kind, own) = need.order, need.tries[0].task
        level = next(level for level in plan.policy.levels if level.kind is kind)
        if kind not in self._levels or self._levels[kind][0] is not order.inputs:
            sources = (self._outputs[attempt] for attempt in order.inputs)
            self._levels[kind] = order.inputs, LevelInputs(level, sources)
        inputs = self._levels[kind][1]

        def wanted(number: int) -> Wanted:
            task = Task(kind, number)

            def request(nth: int) -> Request:
                # Headers need a number for the attempt, and map attempts have those from 0 up.
                order = Order(-1 - number, (Try(task, nth),), True, (), self._partitioner)
                return Request(order, inputs.places(number))

            return Wanted((self._keys.stage, self._keys.output, task, inputs.key), task, request)

        ran = await self._runs.get(wanted(own), map(wanted, range(len(level.homes))))
        if isinstance(ran, Failure):
            return ran
        self._outputs[order.attempt] = order.host, ran
        tally: Tally = unpack(ran.tally)
        for load in tally.loads.values() if self._costs else ():
            load.sort_seconds = 0.0  # It was measured.
        received = int(inputs.records[own]) if kind is Kind.REDUCE else 0
        return Effort(part_of(ran, self._costs, closing=False, received=received), tally=tally)

    def _maps(self, handover: Handover | None) -> Iterator[Wanted]:
        return (self._map(number, handover) for number in range(len(self._splits)))

    def _map(self, number: int, handover: Handover | None) -> Wanted:
        task, splits = Task(Kind.MAP, number), [self._splits[number]]
        partitioner = None if handover else self._partitioner
        return Wanted(
            (self._keys.stage, task, self._keys.splits[number], handover, partitioner),
            task,
            lambda nth: Request(
                Order(number, (Try(task, nth),), True, splits, partitioner, handover)
            ),
        )

    def _merges(self, plan: Plan) -> Iterator[Wanted]:
        """Yield the merges that are sure to come, unless something fails."""
        groups: Iterable[list[int]] = ([number] for number in range(len(self._splits)))
        if plan.policy.pools_splits:
            attempts = plan.open_attempts() if len(self._dealt) == len(self._splits) else []
            groups = (sorted(one.task.number for one in tries) for tries in attempts if tries)
        for numbers in groups:
            if plan.handover and len(held := self._held(numbers)) == len(numbers):
                yield self._merge(numbers, held, plan.handover)

    def _merge(
        self, numbers: Sequence[int], held: Sequence[Recording], handover: Handover
    ) -> Wanted:
        order = Order(numbers[0], (), True, [self._splits[numbers[0]]], self._partitioner, handover)
        return Wanted(
            (tuple(recording.name for recording in held), handover, self._partitioner),
            None,
            lambda _: Request(order, [place for recording in held for place in recording.places()]),
        )

    def _held(self, numbers: Iterable[int]) -> list[Recording]:
        recordings = (self._runs.recording(self._map(n, Handover.HOLD)) for n in numbers)
        return list(filter(None, recordings))

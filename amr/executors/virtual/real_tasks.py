"""Answers the event loop by running tasks for real, each no more than once for the same inputs.

A map task's output does not depend on its host, so all splits are mapped at the loop's first
question. Where hosts combine across splits, a split's output is *held* unpartitioned, and closing a
host's attempt is a real merge of what landed there. Likewise all closings are run together once
the splits are dealt, and all tasks of a level once its inputs are known. That keeps this machine's
cores busy. A guess that a failure later overtakes only wastes time.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from xxhash import xxh3_128_digest

from amr.cluster.layout import HostId
from amr.executors.virtual.charging import part_of
from amr.executors.virtual.efforts import Effort, Failure, Need
from amr.executors.virtual.memory import Memory
from amr.model.settings.cluster import Costs
from amr.model.stores import Split
from amr.records.pickling import unpack
from amr.schedule.policy import Policy
from amr.schedule.tasks import Kind, Task, Try
from amr.tasks.orders import Handover, Order
from amr.tasks.recordings import SEGMENT, Recording, Request
from amr.tasks.stage import Tally

Workshop = Callable[[Iterable[Request]], Awaitable[list[Recording | Failure]]]
"""Really runs some requests, and gives their outcomes in the same order."""


@dataclass(frozen=True)
class _Wanted:
    key: Hashable
    task: Task
    request: Callable[[int], Request]
    """Takes the number of the real try."""


class RealTasks:
    """The tasks of one stage. `stage_key` and `split_keys` tell its work from any other's."""

    def __init__(
        self,
        workshop: Workshop,
        memory: Memory,
        *,
        splits: Sequence[Split],
        stage_key: Hashable,
        split_keys: Sequence[Hashable],
        output_key: Hashable,
        costs: Costs | None,
    ) -> None:
        self._workshop = workshop
        self._known = memory.recordings
        self._splits = splits
        self._stage_key = stage_key
        self._split_keys = split_keys
        self._output_key = output_key
        self._costs = costs
        self._failures: dict[Hashable, Failure] = {}
        self._real_tries: Counter[Task] = Counter()
        self._dealt: set[int] = set()
        self._partitioner: bytes | None = None
        self._outputs: dict[int, tuple[HostId, Recording]] = {}
        """What each closed attempt sent, and from where."""
        self._levels: dict[Kind, tuple[tuple[int, ...], list[_Wanted], Counter[int]]] = {}

    async def hold_all(self) -> list[Recording]:
        """Map every split and hold its output. Return those that did not fail."""
        wanted = [self._map(number, Handover.HOLD) for number in range(len(self._splits))]
        await self._run(wanted)
        return [self._known[one.key] for one in wanted if one.key in self._known]

    async def answer(
        self,
        need: Need,
        policy: Policy,
        closing: Handover | None,
        pools: Callable[[], list[list[Try]]],
    ) -> Effort | Failure:
        """Return what an order takes. `closing` is what becomes of held output, if any is held."""
        order, tries = need
        if tries[0].task.kind not in (Kind.MAP, Kind.SAMPLE):
            return await self._answer_level(need, policy)
        if tries[0].task.kind is Kind.SAMPLE:
            return await self._answer_sample(policy)
        holding = Handover.HOLD if closing else None
        every = range(len(self._splits))
        task = closed = None
        if order.tries:
            self._dealt.add(number := order.tries[0].task.number)
            mapped = await self._get(
                self._map(number, holding), lambda: (self._map(n, holding) for n in every)
            )
            if isinstance(mapped, Failure):
                return mapped
            task, closed = part_of(mapped, self._costs, closing=False), mapped
        if not order.close:
            return Effort(task)
        tally = Tally()
        if closing:
            numbers = [one.task.number for one in tries]
            groups: Iterable[list[int]] = ([n] for n in every)
            if policy.pools_splits:
                is_dealt = len(self._dealt) == len(every)
                groups = (
                    [one.task.number for one in pool] for pool in (pools() if is_dealt else ())
                )
            merged = await self._get(
                self._close(numbers, closing),
                lambda: (self._close(group, closing) for group in groups if self._are_held(group)),
            )
            if isinstance(merged, Failure):
                return merged
            closed = merged
            for number in sorted(numbers):
                tally.absorb(unpack(self._held(number).tally))
        assert closed is not None
        tally.absorb(unpack(closed.tally))
        if policy.levels and policy.levels[0].kind is Kind.COMBINE:
            tally.sent.clear()  # The reducers get what the racks send.
        self._outputs[order.attempt] = order.host, closed
        return Effort(task, part_of(closed, self._costs, closing=True), tally)

    async def _answer_sample(self, policy: Policy) -> Effort | Failure:
        task = Task(Kind.SAMPLE, 0)
        wanted = _Wanted(
            (self._stage_key, task, tuple(self._split_keys), policy.layout.mappers),
            task,
            lambda nth: Request(Order(0, (Try(task, nth),), True, self._splits)),
        )
        if isinstance(sampled := await self._get(wanted, tuple), Failure):
            return sampled
        self._partitioner = sampled.partitioner
        return Effort(part_of(sampled, self._costs, closing=False), partitioner=sampled.partitioner)

    async def _answer_level(self, need: Need, policy: Policy) -> Effort | Failure:
        order = need.order
        kind, number = order.tries[0].task
        if kind not in self._levels or self._levels[kind][0] is not order.inputs:
            self._levels[kind] = order.inputs, *self._plan_level(kind, order.inputs, policy)
        _, wanted, records = self._levels[kind]
        if isinstance(ran := await self._get(wanted[number], lambda: wanted), Failure):
            return ran
        self._outputs[order.attempt] = order.host, ran
        tally: Tally = unpack(ran.tally)
        if self._costs:
            for load in tally.loads.values():
                load.sort_seconds = 0.0
        received = records[number] if kind is Kind.REDUCE else 0
        return Effort(part_of(ran, self._costs, closing=False, received=received), tally=tally)

    def _plan_level(
        self, kind: Kind, inputs: Sequence[int], policy: Policy
    ) -> tuple[list[_Wanted], Counter[int]]:
        """Return each task of a level with its segments, and how many records each receives."""
        level = next(level for level in policy.levels if level.kind is kind)
        sources = sorted((self._outputs[n] for n in inputs), key=lambda source: source[1].position)
        paths = [recording.path for _, recording in sources]
        tables = [recording.segments for _, recording in sources]
        targets = [
            table["partition"]
            if level.routes is None
            else np.asarray(level.routes[host])[table["partition"]]
            for (host, _), table in zip(sources, tables, strict=True)
        ]
        segments = np.concatenate([np.empty(0, SEGMENT), *tables])
        files = np.repeat(np.arange(len(tables)), list(map(len, tables)))
        target = np.concatenate([np.empty(0, int), *targets])
        # A rack combines shares of hot keys like any other rows. Elsewhere they are the merge's.
        is_read = (segments["shared"] == (kind is Kind.MERGE)) | (kind is Kind.COMBINE)
        rows = np.flatnonzero(is_read)[target[is_read].argsort(kind="stable")]
        bounds = target[rows].searchsorted(np.arange(len(level.homes) + 1))
        routes = None if level.routes is None else tuple(tuple(level.routes[h]) for h, _ in sources)
        inputs_key = xxh3_128_digest(
            repr(([recording.name for _, recording in sources], routes)).encode()
        )

        def wanted(number: int) -> _Wanted:
            task, own = Task(kind, number), rows[bounds[number] : bounds[number + 1]]

            def request(nth: int) -> Request:
                places = zip(
                    files[own].tolist(),
                    *(segments[own][f].tolist() for f in ("offset", "size")),
                    strict=True,
                )
                order = Order(-1 - number, (Try(task, nth),), True, (), self._partitioner)
                return Request(
                    order, [(paths[file], offset, size) for file, offset, size in places]
                )

            return _Wanted((self._stage_key, self._output_key, task, inputs_key), task, request)

        received = np.bincount(target, segments["records"], len(level.homes)).astype(int)
        return list(map(wanted, range(len(level.homes)))), Counter(
            dict(enumerate(received.tolist()))
        )

    def _map(self, number: int, handover: Handover | None) -> _Wanted:
        task, split = Task(Kind.MAP, number), self._splits[number]
        partitioner = None if handover else self._partitioner
        return _Wanted(
            (self._stage_key, task, self._split_keys[number], handover, partitioner),
            task,
            lambda nth: Request(
                Order(number, (Try(task, nth),), True, [split], partitioner, handover)
            ),
        )

    def _close(self, numbers: Sequence[int], handover: Handover) -> _Wanted:
        first, held = min(numbers), [self._held(number) for number in sorted(numbers)]
        order = Order(first, (), True, [self._splits[first]], self._partitioner, handover)
        return _Wanted(
            (tuple(recording.name for recording in held), handover, self._partitioner),
            Task(Kind.COMBINE, -1),
            lambda _: Request(order, [place for recording in held for place in recording.places()]),
        )

    def _held(self, number: int) -> Recording:
        return self._known[self._map(number, Handover.HOLD).key]

    def _are_held(self, numbers: Sequence[int]) -> bool:
        return bool(numbers) and all(
            self._map(n, Handover.HOLD).key in self._known for n in numbers
        )

    async def _get(
        self, wanted: _Wanted, others: Callable[[], Iterable[_Wanted]]
    ) -> Recording | Failure:
        """Return one outcome. If it takes a run, make the `others` too. A failure is given once."""
        if wanted.key not in self._known and wanted.key not in self._failures:
            await self._run([wanted, *others()])
        return self._failures.pop(wanted.key, None) or self._known[wanted.key]

    async def _run(self, wanted: Iterable[_Wanted]) -> None:
        new = {
            one.key: one
            for one in wanted
            if one.key not in self._known and one.key not in self._failures
        }
        self._real_tries.update(one.task for one in new.values())
        requests = (one.request(self._real_tries[one.task]) for one in new.values())
        for key, outcome in zip(new, await self._workshop(requests), strict=True):
            if isinstance(outcome, Failure):
                self._failures[key] = outcome
            else:
                self._known[key] = outcome

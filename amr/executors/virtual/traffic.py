"""The bytes of one stage on the virtual clock: who gets each segment, and when."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from typing import NamedTuple, cast

from amr.cluster.fabric import VIRTUAL_CLOCK, Fabric, Transfer
from amr.cluster.layout import HostId
from amr.engine.coordinator import Coordinator
from amr.executors.virtual.efforts import Wave
from amr.model.settings.network import Network
from amr.report.measurements import TransferRecord
from amr.schedule.events import Assign
from amr.schedule.tasks import Kind


class Parcel(NamedTuple):
    """Bytes on their way. With no `made_by`, they are a copy that a task needs before it starts."""

    made_by: Kind | None
    sender: HostId
    receiver: HostId
    partition: int
    size_bytes: int
    offered_s: float
    attempt: int
    target: int
    """The number of the task that will read them."""


class Traffic:
    """Times count from the stage's start, which is `began_s` into the run."""

    def __init__(self, coordinator: Coordinator, network: Network | None, began_s: float) -> None:
        policy = coordinator.policy
        self._coordinator = coordinator
        self._journal = coordinator.journal
        self._names = policy.layout.names
        kinds = [Kind.MAP, *(level.kind for level in policy.levels)]
        self._next_level = dict(zip(kinds, policy.levels, strict=False))
        self._levels = {level.kind: level for level in policy.levels}
        self.began_s = began_s
        grain = replace(VIRTUAL_CLOCK, since_s=began_s)
        self._fabric = Fabric(network, self._names, grain) if network else None
        self._due_s = math.inf
        self._arrived: list[Parcel] = []
        """Those that cross no link, and so arrive as they are offered."""
        self.unsent_bytes: Counter[HostId] = Counter()
        self._under_way: Counter[object] = Counter()
        """Parcels, by attempt, by task that will read them, and by host that waits for a copy."""
        self._bytes_for: defaultdict[int, Counter[int]] = defaultdict(Counter)
        """For each attempt, what it has sent to each task."""
        self._senders: dict[int, HostId] = {}
        self._records: dict[tuple[object, ...], TransferRecord] = {}

    def offer(self, kind: Kind, sender: HostId, attempt: int, wave: Wave, now_s: float) -> None:
        """Send an attempt's segments to the tasks of the next level."""
        level, sent, parcels = self._next_level[kind], self._bytes_for[attempt], []
        self._senders[attempt] = sender
        for partition, size_bytes in zip(wave.partitions, wave.sizes, strict=True):
            target = level.target(sender, partition)
            sent[target] += size_bytes
            receiver = level.homes[target]
            parcels.append(
                Parcel(kind, sender, receiver, partition, size_bytes, now_s, attempt, target)
            )
        self._send(parcels, now_s)

    def crossing_bytes(self, kind: Kind, sender: HostId, wave: Wave) -> int:
        """Return how much of a wave would leave its host."""
        level = self._next_level[kind]
        receivers = (level.homes[level.target(sender, partition)] for partition in wave.partitions)
        return sum(size for size, to in zip(wave.sizes, receivers, strict=True) if to != sender)

    def fetch(self, order: Assign, now_s: float) -> int:
        """Send for what an order needs on its host, and return how much of that crosses a link.

        A backup needs its task's segments, which are stored where that task lives.
        """
        copy = self._coordinator.broadcast_for(order)
        read_bytes = copy[1] if copy else 0
        if order.inputs:
            kind, number = order.tries[0].task
            home = self._levels[kind].homes[number]
            inputs = (n for n in order.inputs if n in self._senders)
            is_away = order.host != home
            read_bytes = sum(
                self._bytes_for[n][number] for n in inputs if is_away or self._senders[n] != home
            )
            copy = (home, read_bytes) if is_away else None
            if kind is Kind.MERGE and not is_away:
                read_bytes = 0  # The reducer after it is charged for all that their host got.
        if copy:
            owner = order.attempt if order.inputs else -1
            parcel = Parcel(None, copy[0], order.host, owner, copy[1], now_s, owner, -1)
            self._send([parcel], now_s)
        return read_bytes

    def is_fetching(self, order: Assign) -> bool:
        """Whether a copy that an order needs is still on its way."""
        return self._under_way[None, order.host, order.attempt if order.inputs else -1] > 0

    def next_due_s(self) -> float:
        """Return when to ask for `arrivals` next, or infinity."""
        if self._arrived:
            return self._arrived[0].offered_s
        due_s = self._fabric.next_due_s() if self._fabric else None
        self._due_s = math.inf if due_s is None else due_s
        return self._due_s - self.began_s

    def arrivals(self, now_s: float) -> list[Parcel]:
        """Return the parcels that have arrived by the time that `next_due_s` gave."""
        parcels, self._arrived = self._arrived, []
        if not parcels and self._fabric:
            # The fabric's own figure, since adding `began_s` again could round to just before it.
            parcels = [cast(Parcel, one.tag) for one in self._fabric.advance(self._due_s)]
        for parcel in parcels:
            self._count(parcel, -1)
            key, size_bytes, offered_s = parcel[:4], parcel.size_bytes, parcel.offered_s
            # One record for each flow and partition keeps a wide cluster's memory small.
            if before := self._records.get(key):
                size_bytes, offered_s = size_bytes + before.size_bytes, before.offered_s
            self._records[key] = TransferRecord(*parcel[:4], size_bytes, offered_s, now_s, now_s)
            if parcel.sender != parcel.receiver:
                self._journal.wire_bytes += parcel.size_bytes
        return parcels

    def was_last(self, parcel: Parcel) -> bool:
        """Whether nothing more is under way from a parcel's attempt, or to its task."""
        under_way = self._under_way
        return not (under_way[parcel.attempt] and under_way[parcel.made_by, parcel.target])

    def drop(self, attempt: int, now_s: float) -> None:
        """Forget what is under way from an attempt that will not count, or to it."""
        if not self._under_way[attempt]:
            return
        dropped: set[int] = set()

        def is_dropped(parcel: Parcel) -> bool:
            if parcel.attempt == attempt and id(parcel) not in dropped:
                dropped.add(id(parcel))
                self._count(parcel, -1)
            return parcel.attempt == attempt

        self._arrived = [parcel for parcel in self._arrived if not is_dropped(parcel)]
        if self._fabric:
            self._fabric.drop_where(
                lambda one: is_dropped(cast(Parcel, one.tag)), self.began_s + now_s
            )

    def finish(self, now_s: float) -> None:
        """Write what has crossed into the stage's outcome."""
        self._journal.outcome.transfers += self._records.values()
        if self._fabric:
            self._fabric.advance(self.began_s + now_s)
            self._journal.outcome.links = self._fabric.link_use()

    def _send(self, parcels: list[Parcel], now_s: float) -> None:
        names, crossing = self._names, []
        for parcel in parcels:
            self._count(parcel, 1)
            if parcel.sender != parcel.receiver:
                self._journal.offered_bytes += parcel.size_bytes
            if self._fabric and parcel.sender != parcel.receiver:
                ends = names[parcel.sender], names[parcel.receiver]
                crossing.append(Transfer(*ends, parcel.size_bytes, parcel))
            else:
                self._arrived.append(parcel)
        if self._fabric:
            self._fabric.submit_all(crossing, self.began_s + now_s)

    def _count(self, parcel: Parcel, sign: int) -> None:
        self._under_way[parcel.attempt] += sign
        if parcel.made_by is None:
            self._under_way[None, parcel.receiver, parcel.attempt] += sign
        else:
            self._under_way[parcel.made_by, parcel.target] += sign
            self.unsent_bytes[parcel.sender] += sign * parcel.size_bytes

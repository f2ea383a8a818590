"""The emulated network: when does each transfer arrive? Pure: time is an argument.

No link ever carries more than its rate, and none idles while a flow could use it, however late the
caller is: the past is worked out from the times of the submits, not from when it is asked for.

Rates change only when a flow starts or runs dry, so time moves from one such event to the next.
Events closer than a grain share one step, in which the links' bytes are divided with each flow
capped at its backlog. That wastes no link time, and delays a transfer by at most the grain.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from amr.cluster.sharing import Floats, Paths, fair_shares
from amr.cluster.topology import Topology
from amr.model.settings.network import Network

# Several times what a flow adds to a solve, so that solving never fills the driver's loop.
_GRAIN_S_PER_FLOW = 4e-6
_ROUNDING_S = 1e-9


@dataclass(frozen=True)
class Transfer:
    """Bytes on their way from one host to another. `tag` is the caller's."""

    sender: str
    receiver: str
    size_bytes: int
    tag: object = None


class Fabric:
    """Carries transfers between hosts, first in, first out within each (sender, receiver) flow.

    `submit` only takes note. The work is done in `next_due_s` and `advance`, so call those once
    for a batch of submits.
    """

    def __init__(self, network: Network, hosts: Sequence[str]) -> None:
        self._topology = Topology(network, hosts)
        self._latency_s = network.latency_s
        # The last link is endless. It pads the paths that stay within a rack.
        self._capacity = np.array([*self._topology.bytes_per_s, math.inf])
        self._now_s = -math.inf
        self._submitted: deque[tuple[float, Transfer]] = deque()
        self._in_flight: deque[tuple[float, Transfer]] = deque()

        # A flow keeps its slot in these. Positions count bytes since it last ran dry.
        self._slots: dict[tuple[str, str], int] = {}
        self._queues: dict[int, deque[tuple[float, Transfer]]] = {}
        self._paths: Paths = np.zeros((self._topology.longest_path, 0), dtype=np.intp)
        self._sent = self._head_end = self._tail_end = np.zeros(0)
        self._solution: tuple[Paths, Floats] | None = None

    def submit(self, transfer: Transfer, now_s: float) -> None:
        """Queue a transfer behind the earlier ones of its flow."""
        self._submitted.append((now_s, transfer))

    def next_due_s(self) -> float | None:
        """Return when to call `advance` next, or None if nothing is on its way."""
        self._run_until(self._now_s)
        if self._in_flight:
            return self._in_flight[0][0]
        if not self._queues:
            return None
        slots, rates = self._solve()
        wait_s = float(((self._head_end[slots] - self._sent[slots]) / rates).min())
        return self._now_s + max(wait_s, self._grain_s()) + self._latency_s

    def advance(self, now_s: float) -> list[Transfer]:
        """Return the transfers that have arrived by now, in the order of their arrival."""
        self._run_until(now_s)
        arrived = []
        while self._in_flight and self._in_flight[0][0] <= now_s + _ROUNDING_S:
            arrived.append(self._in_flight.popleft()[1])
        return arrived

    def drop(self, sender: str, now_s: float) -> None:
        """Forget every transfer of a sender that `advance` has not returned."""
        self._run_until(now_s)
        self._in_flight = deque(entry for entry in self._in_flight if entry[1].sender != sender)
        self._queues = {
            slot: queue for slot, queue in self._queues.items() if queue[0][1].sender != sender
        }
        self._solution = None

    def _grain_s(self) -> float:
        flows = len(self._queues) + min(len(self._submitted), len(self._capacity))
        return _GRAIN_S_PER_FLOW * flows

    def _run_until(self, until_s: float) -> None:
        """Move the clock to `until_s`, or to the last submit if that is later."""
        while self._submitted or (self._queues and self._now_s < until_s):
            if not self._queues:
                self._now_s = max(self._now_s, self._submitted[0][0])
            while self._submitted and self._submitted[0][0] <= self._now_s:
                self._enqueue(self._submitted.popleft()[1])
            if self._submitted:
                next_s = max(self._submitted[0][0], self._now_s + self._grain_s())
                self._step(min(next_s, max(self._submitted[0][0], self._submitted[-1][0])))
            elif self._now_s < until_s:
                self._step(until_s)
        self._now_s = max(self._now_s, until_s)

    def _enqueue(self, transfer: Transfer) -> None:
        slot = self._slot(transfer.sender, transfer.receiver)
        if slot not in self._queues:
            self._queues[slot] = deque()
            self._sent[slot] = self._tail_end[slot] = 0
            self._head_end[slot] = transfer.size_bytes
            self._solution = None
        self._tail_end[slot] += transfer.size_bytes
        self._queues[slot].append((float(self._tail_end[slot]), transfer))

    def _slot(self, sender: str, receiver: str) -> int:
        slot = self._slots.get((sender, receiver))
        if slot is None:
            path = self._topology.path(sender, receiver)
            slot = self._slots[sender, receiver] = len(self._slots)
            if slot == self._sent.size:
                more = max(slot, 64)
                padding = np.full((len(self._paths), more), self._capacity.size - 1)
                self._paths = np.hstack([self._paths, padding])
                self._sent, self._head_end, self._tail_end = (
                    np.append(positions, np.zeros(more))
                    for positions in (self._sent, self._head_end, self._tail_end)
                )
            self._paths[: len(path), slot] = path
        return slot

    def _solve(self) -> tuple[Paths, Floats]:
        """Return the slots of the flows that have a backlog, and their rates."""
        if self._solution is None:
            slots = np.fromiter(self._queues, np.intp, len(self._queues))
            self._solution = slots, fair_shares(self._capacity, self._paths[:, slots])
        return self._solution

    def _step(self, until_s: float) -> None:
        """Move the clock to `until_s`, or to when the first flow runs dry."""
        slots, rates = self._solve()
        before = self._sent[slots]
        backlog = self._tail_end[slots] - before
        first_dry_s = float((backlog / rates).min())
        end_s = min(until_s, self._now_s + max(first_dry_s, self._grain_s()))
        span_s = end_s - self._now_s
        if first_dry_s < span_s - _ROUNDING_S:
            served = fair_shares(self._capacity * span_s, self._paths[:, slots], backlog)
        else:
            served = rates * span_s
        self._sent[slots] = before + served
        reached = before + served + rates * _ROUNDING_S

        left = []
        for index in np.flatnonzero(self._head_end[slots] <= reached).tolist():
            slot, start, reach = int(slots[index]), float(before[index]), float(reached[index])
            queue = self._queues[slot]
            while queue and queue[0][0] <= reach:
                position, transfer = queue.popleft()
                part = (position - start) / max(float(served[index]), 1e-12)
                left.append((min(end_s, self._now_s + part * span_s) + self._latency_s, transfer))
            if queue:
                self._head_end[slot] = queue[0][0]
            else:
                del self._queues[slot]
                self._solution = None
        self._in_flight.extend(sorted(left, key=lambda entry: entry[0]))
        self._now_s = end_s

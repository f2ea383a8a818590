"""The emulated network: when does each transfer arrive? Pure: times are arguments, in seconds from
the run's start, and the same calls always give the same answers.

Time moves in steps. The fabric plans one step ahead, with a few array operations over all flows,
and lists the arrivals in it. Until the step ends, `next_due_s` and `advance` only read that list.
A submit or a drop in the middle of a step cuts it short. No link ever carries more than its rate,
and a late caller loses no link time: the past is worked out from the times of the submits.

Flows keep their rates until one starts or runs dry, or a link's rate changes. An *exact* step goes
from one such event to the next. With many flows that would take too many steps, so a `Grain` lets
one *coarse* step cover many events: the bytes that the links can carry in it are shared max-min
fairly, with each flow capped at its backlog, so that what a short flow leaves goes to the others.

A grain costs accuracy in two ways. A new transfer waits up to one grain for the next step. And an
arrival within a coarse step is an estimate, which can be off by as much as that step is long.
"""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from amr.cluster.backlog import Backlog
from amr.cluster.backlog import Transfer as Transfer
from amr.cluster.link_use import LinkMeter, LinkUse
from amr.cluster.sharing import Floats, Indexes, fair_shares, link_totals
from amr.cluster.topology import Topology
from amr.model.settings.network import Network

Arrival = tuple[float, Transfer]

_ROUNDING_S = 1e-12
_MOST_EXACT_TRANSFERS = 10_000


@dataclass(frozen=True, kw_only=True)
class Grain:
    """How close together events must be to share a step. The default is exact."""

    per_transfer_s: float = 0
    """The grain is this for each queued transfer..."""
    of_elapsed: float = 0
    """...plus this share of the time since `since_s`."""
    since_s: float = 0
    of_backlog: float = 0
    """While nothing new is submitted, a step may also be this share of the least time in which any
    receiver could get all that is queued for it. So steps are down to the grain again by the time
    a receiver gets its last byte."""
    exact_flows: int = 0
    """All steps are exact until there have been more flows than this, or 10,000 transfers."""


REAL_CLOCK = Grain(per_transfer_s=4e-6)
"""Several times what a transfer adds to a step, so that planning never fills the driver's loop."""
VIRTUAL_CLOCK = Grain(of_elapsed=0.005, of_backlog=0.2, exact_flows=100)


@dataclass(frozen=True)
class _Step:
    """What will happen from the fabric's clock until `end_s`, unless the step is cut short."""

    end_s: float
    earliest_cut_s: float
    """A transfer that is submitted before this waits for it."""
    sent: Floats
    """The bytes of each flow."""
    is_exact: bool
    completed: Indexes
    """The backlog's rows that leave, in that order."""
    arrivals_s: list[float]


class Fabric:
    """Carries transfers between hosts, first in, first out within each (sender, receiver) flow.

    Submit in the order of time. Submitting only takes note: the work is done by the other calls.
    """

    def __init__(self, network: Network, hosts: Sequence[str], grain: Grain = REAL_CLOCK) -> None:
        topology = Topology(network, hosts)
        self._grain = grain
        self._latency_s = network.latency_s
        # The last link is endless. It pads the paths that stay within a rack.
        self._rates = np.array([*(steps[0][1] for steps in topology.rate_steps), math.inf])
        self._rate_changes = deque(
            sorted(
                (time_s, link, rate)
                for link, steps in enumerate(topology.rate_steps)
                for time_s, rate in steps[1:]
            )
        )
        self._meter = LinkMeter(topology)

        # A transfer is submitted, then in the backlog, and on its way once a step has it leave.
        self._submitted: deque[tuple[float, list[Transfer]]] = deque()
        self._backlog = Backlog(topology)
        self._on_the_way: deque[Arrival] = deque()
        self._within_hosts: deque[Arrival] = deque()

        self._now_s = -math.inf
        """The latest time that the caller has reached."""
        self._clock_s = -math.inf
        """The time for which the backlog holds, which is when the planned step starts."""
        self._step: _Step | None = None
        self._is_small = True
        self._flows_seen: set[tuple[str, str]] = set()
        self._transfers_seen = 0

    def submit(self, transfer: Transfer, now_s: float) -> None:
        """Queue a transfer behind the earlier ones of its flow. Within a host it takes no time."""
        self.submit_all([transfer], now_s)

    def submit_all(self, transfers: Iterable[Transfer], now_s: float) -> None:
        """Submit several transfers at the same time."""
        now_s = max(now_s, self._now_s)
        crossing = []
        for transfer in transfers:
            if transfer.sender == transfer.receiver:
                self._within_hosts.append((now_s, transfer))
            else:
                crossing.append(transfer)
        if crossing:
            self._submitted.append((now_s, crossing))
        if self._is_small:
            self._flows_seen.update((one.sender, one.receiver) for one in crossing)
            self._transfers_seen += len(crossing)
            self._is_small = (
                len(self._flows_seen) <= self._grain.exact_flows
                and self._transfers_seen <= _MOST_EXACT_TRANSFERS
            )

    def next_due_s(self) -> float | None:
        """Return when to call `advance` next, or None if nothing is left to arrive.

        That is the next arrival or, before it, the end of a step, at which nothing need arrive.
        """
        self._run_until(self._now_s)
        due_s = math.inf
        if self._step is None and self._submitted and not self._is_small:
            # More may be submitted at this very time, so put off planning until just after it.
            start_s = self._clock_s if self._backlog else self._submitted[0][0]
            due_s = math.nextafter(max(start_s, self._now_s), math.inf)
        elif step := self._step or self._plan(self._now_s):
            due_s = self._end_s(step)
        elif self._submitted:
            due_s = self._submitted[0][0]
        for arrivals in (self._on_the_way, self._within_hosts):
            if arrivals and arrivals[0][0] < due_s:
                due_s = arrivals[0][0]
        return None if due_s == math.inf else max(due_s, self._now_s)

    def advance(self, now_s: float) -> list[Transfer]:
        """Return the transfers that have arrived by now, in the order of their arrival."""
        return [transfer for _, transfer in self.arrivals(now_s)]

    def arrivals(self, now_s: float) -> list[Arrival]:
        """Like `advance`, with the time at which each transfer arrived."""
        self._run_until(now_s)
        arrived = []
        for arrivals in (self._within_hosts, self._on_the_way):
            while arrivals and arrivals[0][0] <= now_s + _ROUNDING_S:
                arrived.append(arrivals.popleft())
        arrived.sort(key=itemgetter(0))
        return arrived

    def drop(self, sender: str, now_s: float) -> None:
        """Forget every transfer of a sender that `advance` has not returned."""
        self.drop_where(lambda transfer: transfer.sender == sender, now_s)

    def drop_where(self, lost: Callable[[Transfer], bool], now_s: float) -> None:
        """Forget some of the transfers that `advance` has not returned."""
        self._run_until(now_s)
        if any(map(lost, self._backlog.transfers.tolist())):
            self._finish_step(self._now_s)
            self._backlog.drop_where(lost)
        self._on_the_way, self._within_hosts = (
            deque(arrival for arrival in arrivals if not lost(arrival[1]))
            for arrivals in (self._on_the_way, self._within_hosts)
        )
        self._submitted = deque(
            (time_s, kept)
            for time_s, transfers in self._submitted
            if (kept := [transfer for transfer in transfers if not lost(transfer)])
        )

    def link_use(self) -> dict[str, LinkUse]:
        """Return what each link has carried up to the last `advance`, dropped bytes included."""
        self._finish_step(self._now_s)
        return self._meter.read()

    def _run_until(self, now_s: float) -> None:
        """Finish the steps that end by now. Plan none that starts now, as more may be submitted."""
        if now_s > self._now_s:
            self._now_s = now_s
        while step := self._step or self._plan(math.nextafter(self._now_s, -math.inf)):
            end_s = self._end_s(step)
            if end_s > self._now_s:
                return
            self._finish_step(end_s)

    def _end_s(self, step: _Step) -> float:
        if not self._submitted:
            return step.end_s
        submit_s = self._submitted[0][0]
        cut_s = submit_s if submit_s <= self._clock_s else max(submit_s, step.earliest_cut_s)
        return min(step.end_s, cut_s)

    def _plan(self, latest_start_s: float) -> _Step | None:
        """Plan the next step and list its arrivals, if there is one that starts by that time."""
        backlog, submitted, start_s = self._backlog, self._submitted, self._clock_s
        if not backlog:
            if not submitted:
                return None
            start_s = max(start_s, submitted[0][0])
        if start_s > latest_start_s:
            return None
        self._clock_s = start_s
        new: list[Transfer] = []
        while submitted and submitted[0][0] <= start_s:
            new += submitted.popleft()[1]
        if new:
            backlog.add(new)
        while self._rate_changes and self._rate_changes[0][0] <= start_s:
            _, link, rate = self._rate_changes.popleft()
            self._rates[link] = rate

        grain_s = span_s = self._grain_s()
        # Submits come in bursts, and a long step that is cut short is worked out twice.
        if not new and not self._is_small and self._grain.of_backlog:
            span_s = max(span_s, self._grain.of_backlog * self._quickest_receiver_s())
        limit_s = self._rate_changes[0][0] if self._rate_changes else math.inf
        if submitted:
            limit_s = min(limit_s, max(submitted[0][0], start_s + grain_s))
        sent, span_s, is_exact = self._share(span_s, limit_s - start_s)

        completed = backlog.completed_by(sent)
        if is_exact:
            flow_sent = np.maximum(sent[backlog.flow_of[completed]], 1e-300)
            after_s = backlog.positions[completed] / flow_sent * span_s
        else:
            after_s = self._estimate_s(sent, completed)
            if completed.size == len(backlog):
                span_s = min(span_s, float(after_s.max()))
        end_s = limit_s if span_s >= limit_s - start_s else start_s + span_s
        order = after_s.argsort(kind="stable")
        completed = completed[order]
        arrivals_s = (np.minimum(start_s + after_s[order], end_s) + self._latency_s).tolist()
        self._on_the_way.extend(zip(arrivals_s, backlog.transfers[completed].tolist(), strict=True))
        self._step = _Step(end_s, start_s + grain_s, sent, is_exact, completed, arrivals_s)
        return self._step

    def _grain_s(self) -> float:
        if self._is_small:
            return 0.0
        grain = self._grain
        elapsed_s = self._clock_s - grain.since_s
        return grain.per_transfer_s * len(self._backlog) + grain.of_elapsed * elapsed_s

    def _quickest_receiver_s(self) -> float:
        """Return the least time in which any receiver could get all that is queued for it."""
        downlinks = self._backlog.paths[1]
        queued = np.bincount(downlinks, self._backlog.flow_bytes, self._rates.size)
        return float((queued / self._rates)[downlinks].min())

    def _share(self, span_s: float, longest_s: float) -> tuple[Floats, float, bool]:
        """Return each flow's bytes in the next step, the step's length, and whether it is exact.

        The step is coarse if a flow runs dry within `span_s`. If not, it lasts until one does.
        """
        paths, flow_bytes = self._backlog.paths, self._backlog.flow_bytes
        span_s = min(span_s, longest_s)
        if span_s > 0:
            sent = fair_shares(self._rates * span_s, paths, flow_bytes)
            if (sent >= flow_bytes).any():
                return sent, span_s, False
            rates = sent / span_s
        else:
            rates = fair_shares(self._rates, paths)
        span_s = min(longest_s, float((flow_bytes / rates).min()))
        return rates * span_s, span_s, True

    def _estimate_s(self, sent: Floats, rows: Indexes) -> Floats:
        """Return how far into a coarse step these transfers leave.

        On each link, a transfer is through when an equal share has carried it, or when the link has
        carried all of the step's bytes if that is sooner. No link beats its rate that way.
        """
        backlog, links = self._backlog, self._rates.size
        paths = backlog.paths.take(backlog.flow_of[rows], axis=1)
        users = np.bincount(backlog.paths.ravel(), minlength=links)
        link_bytes = link_totals(backlog.paths, sent, links)
        before = np.minimum(users[paths] * backlog.positions[rows], link_bytes[paths])
        after_s: Floats = (before / self._rates[paths]).max(axis=0)
        return after_s

    def _finish_step(self, end_s: float) -> None:
        """Move the clock to `end_s`, which may be before the planned step's end."""
        step, backlog, start_s = self._step, self._backlog, self._clock_s
        if step is None:
            return
        sent, completed = step.sent, step.completed
        if end_s < step.end_s:
            kept = bisect_right(step.arrivals_s, end_s + self._latency_s + _ROUNDING_S)
            for _ in completed[kept:]:
                self._on_the_way.pop()
            if step.is_exact or end_s == start_s:
                sent = sent * ((end_s - start_s) / (step.end_s - start_s))
            else:
                capacity = self._rates * (end_s - start_s)
                sent = fair_shares(capacity, backlog.paths, backlog.flow_bytes)
            # Estimates are on the late side, so the shorter step may complete more than they said.
            late = np.setdiff1d(backlog.completed_by(sent), completed[:kept])
            arrival_s = end_s + self._latency_s
            self._on_the_way.extend((arrival_s, one) for one in backlog.transfers[late].tolist())
            completed = np.concatenate([completed[:kept], late])
        link_bytes = link_totals(backlog.paths, sent, self._rates.size)
        self._meter.add(start_s, end_s, link_bytes, self._rates)
        backlog.send(sent, completed)
        self._clock_s, self._step = end_s, None

"""Runs the network model against the real clock, and lets segments through when they are due."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import cast

from amr.cluster.fabric import Fabric, Transfer
from amr.cluster.layout import HostId, Layout
from amr.cluster.link_use import LinkUse
from amr.model.settings.network import Network

_TIMER_GRAIN_S = 0.001
"""uvloop rounds shorter delays down to none, which would spin."""


class NetworkClock:
    """Lateness is never carried forward: the model keeps its own time, which is 0 at `zero_s`."""

    def __init__(
        self,
        network: Network,
        layout: Layout,
        zero_s: float,
        release: Callable[[HostId, list[int]], None],
    ) -> None:
        self._fabric = Fabric(network, layout.names)
        self._layout = layout
        self._zero_s = zero_s
        self._release = release
        self._timer: asyncio.Handle | None = None

    def offer(self, sender: HostId, segments: Iterable[tuple[int, int, int]]) -> None:
        """Put (ticket, partition, bytes) on the network."""
        names, homes = self._layout.names, self._layout.homes
        transfers = (
            Transfer(names[sender], names[homes[partition]], size_bytes, (sender, ticket))
            for ticket, partition, size_bytes in segments
        )
        self._fabric.submit_all(transfers, self._now_s())
        self._tick_soon()

    def carry(
        self, sender: HostId, receiver: HostId, size_bytes: int, then: Callable[[], None]
    ) -> None:
        """Put bytes that no worker holds on the network, and call `then` when they have crossed."""
        names = self._layout.names
        self._fabric.submit(
            Transfer(names[sender], names[receiver], size_bytes, then), self._now_s()
        )
        self._tick_soon()

    def drop(self, sender: HostId) -> None:
        """Forget a stopped worker's segments."""
        name = self._layout.names[sender]
        self._fabric.drop_where(lambda t: t.sender == name and not callable(t.tag), self._now_s())
        self._tick_soon()

    def link_use(self) -> dict[str, LinkUse]:
        """Return what each link has carried."""
        return self._fabric.link_use()

    def close(self) -> None:
        """Stop the timer."""
        if self._timer is not None:
            self._timer.cancel()

    def _now_s(self) -> float:
        return time.monotonic() - self._zero_s

    def _tick_soon(self) -> None:
        self.close()
        self._timer = asyncio.get_running_loop().call_soon(self._tick)

    def _tick(self) -> None:
        tickets: defaultdict[HostId, list[int]] = defaultdict(list)
        for transfer in self._fabric.advance(self._now_s()):
            if callable(transfer.tag):
                transfer.tag()
                continue
            sender, ticket = cast("tuple[HostId, int]", transfer.tag)
            tickets[sender].append(ticket)
        for sender, due in tickets.items():
            self._release(sender, due)
        if (due_s := self._fabric.next_due_s()) is not None:
            delay_s = max(due_s - self._now_s(), _TIMER_GRAIN_S)
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._tick)

"""Runs the network model against the real clock, and lets segments through when they are due."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Any

from amr.cluster.fabric import Fabric, Transfer
from amr.model.settings.network import Network

_TIMER_GRAIN_S = 0.001
"""uvloop rounds shorter delays down to none, which would spin."""


class NetworkClock:
    """Lateness is never carried forward: the model keeps its own time."""

    def __init__(
        self, network: Network, hosts: list[str], release: Callable[[str, list[Any]], None]
    ) -> None:
        self._fabric = Fabric(network, hosts)
        self._release = release
        self._timer: asyncio.Handle | None = None

    def offer(self, sender: str, segments: Iterable[tuple[int, int, int]]) -> None:
        """Put (ticket, partition, bytes) on the network."""
        now_s = time.monotonic()
        for ticket, partition, size_bytes in segments:
            self._fabric.submit(Transfer(sender, f"reducer-{partition}", size_bytes, ticket), now_s)
        self._tick_soon()

    def drop(self, sender: str) -> None:
        """Forget a stopped worker's segments."""
        self._fabric.drop(sender, time.monotonic())
        self._tick_soon()

    def close(self) -> None:
        """Stop the timer."""
        if self._timer is not None:
            self._timer.cancel()

    def _tick_soon(self) -> None:
        self.close()
        self._timer = asyncio.get_running_loop().call_soon(self._tick)

    def _tick(self) -> None:
        tickets: dict[str, list[Any]] = {}
        for transfer in self._fabric.advance(time.monotonic()):
            tickets.setdefault(transfer.sender, []).append(transfer.tag)
        for sender, due in tickets.items():
            self._release(sender, due)
        if (due_s := self._fabric.next_due_s()) is not None:
            delay_s = max(due_s - time.monotonic(), _TIMER_GRAIN_S)
            self._timer = asyncio.get_running_loop().call_later(delay_s, self._tick)

"""Which host maps which split.

As a rule, a free core takes the next split. Where the policy deals evenly, the splits that are left
when the input has ended are instead set aside for the hosts in advance, each for the host that has
had least. Every mapper's link then carries the same share in every run, however the tasks race.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from heapq import heappop, heappush

from amr.cluster.layout import HostId
from amr.schedule.policy import Policy

_BUNDLE_BYTES = 4 << 20


class SplitQueue:
    """The splits that wait for a core, lowest number first, and what each host has had."""

    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._waiting: list[int] = []
        # A split weighs its bytes plus one, so that splits of unknown size still count.
        self._dealt_weight = [0] * policy.layout.mappers
        self._set_aside: defaultdict[HostId, deque[list[int]]] = defaultdict(deque)
        self._set_aside_count = 0
        self.sizes: list[int] = []
        self.has_ended = False

    def __len__(self) -> int:
        return len(self._waiting) + self._set_aside_count

    def add(self, size_bytes: int) -> int:
        """Note a new split, and return its number."""
        self.sizes.append(size_bytes)
        return len(self.sizes) - 1

    def offer(self, split: int) -> None:
        """Let a split be taken, for the first time or again."""
        heappush(self._waiting, split)

    def in_turn(self, hosts: Iterable[HostId]) -> list[HostId]:
        """Return hosts in the order in which they may take a split: the least served first."""
        return sorted(hosts, key=lambda host: (self._dealt_weight[host], host))

    def take(self, host: HostId, was_tried: Callable[[int], bool]) -> list[int]:
        """Return a host's next split, with its neighbours if all are tiny and new, or nothing."""
        while self._waiting and self._policy.deals_evenly and self.has_ended:
            least = HostId(self._dealt_weight.index(min(self._dealt_weight)))
            self._set_aside[least].append(bundle := self._deal(least, was_tried))
            self._set_aside_count += len(bundle)
        if self._set_aside.get(host):
            self._set_aside_count -= len(bundle := self._set_aside[host].popleft())
            return bundle
        return self._deal(host, was_tried) if self._waiting else []

    def _deal(self, host: HostId, was_tried: Callable[[int], bool]) -> list[int]:
        most = len(self._waiting) // (4 * len(self._dealt_weight))
        bundle = [heappop(self._waiting)]
        size_bytes = self.sizes[bundle[0]]
        while self._policy.bundles_splits and len(bundle) < most and not was_tried(bundle[0]):
            following = self._waiting[0]
            size_bytes += self.sizes[following]
            if following != bundle[-1] + 1 or size_bytes > _BUNDLE_BYTES or was_tried(following):
                break
            bundle.append(heappop(self._waiting))
        self._dealt_weight[host] += sum(self.sizes[split] + 1 for split in bundle)
        return bundle

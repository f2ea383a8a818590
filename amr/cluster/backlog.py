"""The bytes that wait to cross the network, held in arrays so that a step costs no Python loop.

There is one row for each transfer. Rows are sorted by flow, and within a flow by age, so a running
sum gives each transfer's position: the bytes that its flow must send before it has left.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from amr.cluster.sharing import Floats, Indexes, Paths
from amr.cluster.topology import Topology

_ROUNDING = 1 + 1e-9


class Transfer(NamedTuple):
    """Bytes on their way from one host to another. `tag` is the caller's."""

    sender: str
    receiver: str
    size_bytes: int
    tag: object = None


class Backlog:
    """Queued transfers, and the flows that they make up."""

    paths: Paths
    """Each flow's links. A path within a rack is padded with a link after the last real one."""
    flow_bytes: Floats
    """What each flow has left to send."""
    flow_of: Indexes
    """Each row's flow."""
    positions: Floats

    def __init__(self, topology: Topology) -> None:
        self._topology = topology
        self._racks = np.array([topology.rack_of(host) for host in topology.host_numbers], np.intp)
        self.transfers: NDArray[np.object_] = np.zeros(0, object)
        self._pairs: Indexes = np.zeros(0, np.intp)
        self._unsent: Floats = np.zeros(0)
        self._keep(self._pairs)

    def __len__(self) -> int:
        return self._pairs.size

    def add(self, transfers: Sequence[Transfer]) -> None:
        """Put each transfer behind the earlier ones of its flow."""
        numbers, hosts = self._topology.host_numbers, self._racks.size
        pairs = [numbers[one.sender] * hosts + numbers[one.receiver] for one in transfers]
        self._pairs = np.concatenate([self._pairs, pairs])
        self._unsent = np.concatenate([self._unsent, [float(one.size_bytes) for one in transfers]])
        self.transfers = np.concatenate([self.transfers, np.fromiter(transfers, object)])
        self._keep(self._pairs.argsort(kind="stable"))

    def completed_by(self, sent: Floats) -> Indexes:
        """Return the rows that have left once each flow has sent so many bytes."""
        return (self.positions <= sent[self.flow_of] * _ROUNDING).nonzero()[0]

    def send(self, sent: Floats, completed: Indexes) -> None:
        """Take bytes from the front of each flow, and remove the completed rows."""
        self._unsent = np.minimum(self._unsent, self.positions - sent[self.flow_of])
        stays = np.ones(len(self), bool)
        stays[completed] = False
        self._keep(stays.nonzero()[0])

    def drop_where(self, lost: Callable[[Transfer], bool]) -> None:
        """Remove some transfers. Those behind them move up."""
        self._keep(np.flatnonzero([not lost(one) for one in self.transfers.tolist()]))

    def _keep(self, rows: Indexes) -> None:
        """Keep these rows in this order, and work out the flows again."""
        self.transfers, self._unsent = self.transfers[rows], self._unsent[rows]
        self._pairs = pairs = self._pairs[rows]
        # Row n starts a flow if edges[n], and ends one if edges[n + 1].
        edges = np.ones(pairs.size + 1, bool)
        edges[1:-1] = pairs[1:] != pairs[:-1]
        bounds = edges.nonzero()[0]
        self.flow_of = edges[:-1].cumsum() - 1
        totals = np.concatenate([[0.0], self._unsent.cumsum()])
        self.positions = totals[1:] - totals[bounds][self.flow_of]
        self.flow_bytes = self.positions[bounds[1:] - 1]

        hosts = self._racks.size
        senders, receivers = np.divmod(pairs[bounds[:-1]], hosts)
        links = [2 * senders, 2 * receivers + 1]
        if self._topology.longest_path > 2:
            source, target = hosts + self._racks[senders], hosts + self._racks[receivers]
            same_rack, padding = source == target, len(self._topology.bytes_per_s)
            links += [np.where(same_rack, padding, link) for link in (2 * source, 2 * target + 1)]
        self.paths = np.array(links)

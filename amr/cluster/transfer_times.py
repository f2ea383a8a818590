"""The network model with no job: when would these transfers arrive?

An exact answer shares the links anew at every start and arrival, which takes time quadratic in the
transfers that are under way together. So past a few thousand, events that lie close share a step.
The step grows with the backlog: traffic that is spread out in time stays nearly exact.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sized
from itertools import groupby, islice
from numbers import Integral, Real
from typing import cast

from amr.cluster.fabric import Fabric, Grain, Transfer
from amr.cluster.topology import MOST_FLOWS, Topology
from amr.model.errors import UsageError
from amr.model.settings.cluster import MOST_HOSTS
from amr.model.settings.network import RACK_NAME, Network, Rate, as_network
from amr.model.settings.units import parse_seconds, parse_size

Row = tuple[float | str, str | int, str | int, float | str]

_MOST_EXACT = 3000
_FEWEST_STEPS = 50
_STEPS_TIMES_TRANSFERS = 3_000_000
_SHAPE = '(start_s, sender, receiver, size_bytes), as in (0, "a", "b", 1000)'


def transfer_times(transfers: Iterable[Row], network: Network | Rate) -> list[float]:
    """Return the time of arrival of each `(start_s, sender, receiver, size_bytes)`, in their order.

    Hosts are any names. Transfers between the same two hosts go one after another, by their starts.
    """
    links = as_network(network)
    if links is None:
        raise UsageError('transfer_times needs an amr.Network, or a rate such as "1Gbit/s".')
    starts_s, checked = _read(transfers)
    if not checked:
        return []
    hosts = _hosts(checked, links)
    fabric = Fabric(links, hosts, _grain(checked, Topology(links, hosts), min(starts_s)))
    by_start = sorted(range(len(checked)), key=starts_s.__getitem__)
    for start_s, numbers in groupby(by_start, starts_s.__getitem__):
        fabric.submit_all(map(checked.__getitem__, numbers), start_s)
    arrivals_s = [math.inf] * len(checked)
    while (due_s := fabric.next_due_s()) is not None:
        for time_s, transfer in fabric.arrivals(due_s):
            arrivals_s[cast(int, transfer.tag)] = time_s
    return arrivals_s


def _read(rows: Iterable[Row]) -> tuple[list[float], list[Transfer]]:
    """Return the starts, and the transfers tagged with their places in the list."""
    if not isinstance(rows, Iterable) or isinstance(rows, str):
        raise UsageError(f"transfers={rows!r:.80} must be a list of {_SHAPE}.")
    listed = rows if isinstance(rows, Sized) else list(islice(rows, MOST_FLOWS + 1))
    if len(listed) > MOST_FLOWS:
        raise UsageError(
            f"There are more transfers than the limit of {MOST_FLOWS:,} flows. "
            "Add up those between the same two hosts, or use fewer hosts."
        )
    starts_s, transfers = [], []
    for number, row in enumerate(listed):
        try:
            start, sender, receiver, size = () if isinstance(row, str | dict | set) else row
            is_plain = (type(start) is int or type(start) is float) and 0 <= start < math.inf
            starts_s.append(float(start) if is_plain else parse_seconds(start, "start_s"))
            transfers.append(Transfer(_name(sender), _name(receiver), _size(size), number))
        except (TypeError, ValueError, OverflowError, UsageError) as error:
            cause = error if isinstance(error, UsageError) else f"A transfer is {_SHAPE}."
            raise UsageError(f"transfers[{number}] is {row!r:.100}. {cause}") from None
    return starts_s, transfers


def _name(host: object) -> str:
    if not isinstance(host, str | Integral):
        raise UsageError(f"A host's name is a string or a whole number, not {host!r:.40}.")
    return str(host)


def _size(size: float | str) -> int:
    if isinstance(size, str):
        return parse_size(size, "size_bytes")
    if not isinstance(size, int | float | Real) or not 0 <= size < 2**63:
        raise UsageError(f'size_bytes={size!r:.40} is not a size such as 0, 1000 or "64MB".')
    return cast(int, size)  # The fabric works in floats, so a fraction of a byte is kept.


def _hosts(transfers: list[Transfer], network: Network) -> list[str]:
    """Return the hosts in the order of their names. Those that only the network names are idle."""
    names = {one.sender for one in transfers} | {one.receiver for one in transfers}
    if isinstance(network.racks, int):
        names.update(name for name in network.link_bytes_per_s if not RACK_NAME.fullmatch(name))
    else:
        names.update(*network.racks)
    if len(names) > MOST_HOSTS:
        raise UsageError(f"{len(names):,} hosts are more than the limit of {MOST_HOSTS:,}.")
    hosts = sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))
    network.check_hosts(hosts)
    return hosts


def _grain(transfers: list[Transfer], topology: Topology, start_s: float) -> Grain:
    if len(transfers) <= _MOST_EXACT:
        return Grain()
    flow_bytes: dict[tuple[str, str], float] = defaultdict(float)
    for one in transfers:
        flow_bytes[one.sender, one.receiver] += one.size_bytes
    _, busiest_s = topology.busiest(flow_bytes, start_s)
    steps = max(_FEWEST_STEPS, _STEPS_TIMES_TRANSFERS / len(transfers))
    return Grain(per_transfer_s=busiest_s / steps / len(transfers))

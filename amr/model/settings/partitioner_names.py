"""What `partition` may be. The partitioners themselves are in `tasks/shuffle/`."""

from collections.abc import Callable
from typing import Any

from amr.model.checks import check_choice

Partition = str | Callable[[Any, int], int]

FIXED = ("hash", "hadoop")
"""`tasks/shuffle/partition.py` has a class for each of these."""
SAMPLED = ("range", "balanced", "spread")
"""`tasks/shuffle/sampling.py` plans each of these."""


def check_partition(partition: Partition | None) -> None:
    """Refuse what is neither a partitioner's name nor a function."""
    if partition is not None and not callable(partition):
        check_choice(partition, "partition", FIXED + SAMPLED)

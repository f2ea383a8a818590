"""The partitioners that users can name. The driver reads this, so it loads nothing heavy."""

from amr.model.checks import check_choice
from amr.model.job import Partition

FIXED = ("hash", "hadoop")
"""`partition` has a class for each of these."""
SAMPLED = ("range", "balanced", "spread")
"""`sampling` plans each of these."""


def check_partition(partition: Partition | None) -> None:
    """Refuse what is neither a partitioner's name nor a function."""
    if partition is not None and not callable(partition):
        check_choice(partition, "partition", FIXED + SAMPLED)

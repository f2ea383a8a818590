"""How a list or a table in memory is shared between the mappers.

Its size in bytes says nothing of its work: 200 URLs may take a minute. So it is cut by count, into
at least one split for each mapper.
"""

from dataclasses import dataclass
from itertools import pairwise

from amr.model.job import Job
from amr.model.settings.options import Options

_MOST_SPLITS_PER_MAPPER = 8
"""With several each, mappers finish together even if some records take much longer than others."""
_LEAST_RECORDS = 32
"""A split costs about a millisecond, so a mapper's share is not cut further into smaller ones."""
_LEAST_ROUNDS = 8
"""The end of a split waits for its last async call, so it should have several rounds of them."""


@dataclass(frozen=True)
class Shares:
    """Cuts a number of records into splits."""

    mappers: int
    least_records: int

    @staticmethod
    def of(job: Job, options: Options) -> "Shares":
        """Return the rule for a stage. A `split_size` from the user is the only rule there is."""
        least_records = _LEAST_ROUNDS * options.concurrency if job.maps_async else _LEAST_RECORDS
        return Shares(options.map_cores if options.split_bytes is None else 1, least_records)

    def counts(self, records: int) -> list[int]:
        """Return how many records each split gets. One that is too many bytes is cut again."""
        each = min(max(records // (self.mappers * self.least_records), 1), _MOST_SPLITS_PER_MAPPER)
        splits = max(1, min(records, self.mappers * each)) if self.mappers > 1 else 1
        ends = [records * index // splits for index in range(splits + 1)]
        return [stop - start for start, stop in pairwise(ends)]

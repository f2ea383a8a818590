"""What a run gives back."""

from collections.abc import Mapping
from typing import Any

from amr.model.errors import UsageError
from amr.report.report import Report
from amr.tasks.stage import Step


class Result:
    """The output and the report of a run. It can be the input of another."""

    def __init__(
        self, pairs: list[tuple[Any, Any]] | None, report: Report, trace: list[Step]
    ) -> None:
        self._pairs = pairs
        self.report = report
        """What the run measured."""
        self.trace = trace
        """With `trace=True`: `(phase, task, key, values_in, pairs_out)` for each call."""

    @property
    def pairs(self) -> list[tuple[Any, Any]]:
        """The output, partition after partition, of a run that had no `output`."""
        if self._pairs is None:
            raise UsageError(
                f"This run wrote its pairs to {self.report['options']['output']}. Read them from "
                "there, chain the jobs with job.then(other), or leave output out."
            )
        return self._pairs

    @property
    def counters(self) -> Mapping[str, int]:
        """`report["counters"]`."""
        counters: Mapping[str, int] = self.report["counters"]
        return counters

    def to_dict(self) -> dict[Any, Any]:
        """Return the pairs as a dict. A key that repeats is an error, as a value would be lost."""
        try:
            by_key = dict(self.pairs)
        except TypeError as error:
            raise UsageError(f"These pairs make no dict ({error}): use result.pairs.") from None
        if len(by_key) < len(self.pairs):
            for key, _ in self.pairs:
                if by_key.pop(key, self) is self:
                    raise UsageError(f"The key {key!r:.100} repeats: use result.pairs.")
        return by_key

    def __repr__(self) -> str:
        where = (
            self.report["options"]["output"]
            if self._pairs is None
            else f"{len(self._pairs):,} pairs"
        )
        return f"<amr.Result: {where}, {self.report['seconds']['total']:.3g} s>"

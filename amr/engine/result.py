"""What a run gives back."""

from collections.abc import Mapping
from typing import Any

from amr.model.errors import UsageError
from amr.model.stores import Source
from amr.report.report import Report
from amr.tasks.stage import Step


class Result:
    """The output and the report of a run. It can be the input of another."""

    def __init__(
        self, output: list[tuple[Any, Any]] | Source | str, report: Report, trace: list[Step]
    ) -> None:
        """`output` is the pairs, or what the sink's `read_back` returned."""
        self._output = output
        self.report = report
        """What the run measured."""
        self.trace = trace
        """With `trace=True`: `(phase, task, key, values_in, pairs_out)` for each call."""

    @property
    def pairs(self) -> list[tuple[Any, Any]]:
        """The output, partition after partition, of a run that had no `output`."""
        if not isinstance(self._output, list):
            raise UsageError(
                f"This run wrote its pairs to {self._place}. Read them from there, or leave "
                "output out."
            )
        return self._output

    def as_input(self) -> list[tuple[Any, Any]] | Source:
        """Return the pairs, or a source of them. A run calls this when it is given a result."""
        if isinstance(self._output, str):
            raise UsageError(
                f"This result is no input: its pairs are in {self._place}, and {self._output}, "
                "or chain the jobs with job.then(other)."
            )
        return self._output

    @property
    def _place(self) -> str:
        return str(self.report["stages"][-1]["options"]["output"])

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
        where = f"{len(self._output):,} pairs" if isinstance(self._output, list) else self._place
        return f"<amr.Result: {where}, {self.report['seconds']['total']:.3g} s>"

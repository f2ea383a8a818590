"""The main workloads on mrjob, whose local runner copies this file: so it stands alone."""

# mypy: disable-error-code="import-untyped"
from collections.abc import Iterable, Iterator
from typing import Any

from mrjob.job import MRJob
from mrjob.protocol import TextProtocol
from mrjob.step import MRStep

Pairs = Iterator[tuple[Any, Any]]


class Workloads(MRJob):  # type: ignore[misc]
    """Runs the workload that `--workload` names."""

    OUTPUT_PROTOCOL = TextProtocol

    def configure_args(self) -> None:
        """Add `--workload`."""
        super().configure_args()
        self.add_passthru_arg("--workload")

    def steps(self) -> list[Any]:
        """Return the workload's one step."""
        steps = {
            "wordcount": MRStep(mapper=self._words, combiner=self._add, reducer=self._total),
            "mean": MRStep(mapper=self._floats, combiner=self._add_states, reducer=self._mean),
            "median": MRStep(mapper=self._integers, reducer=self._median),
            "sort": MRStep(mapper=self._line, reducer=self._repeat),
        }
        return [steps[self.options.workload]]

    def _words(self, _: None, line: str) -> Pairs:
        for word in line.split():
            yield word, 1

    def _add(self, word: str, counts: Iterable[int]) -> Pairs:
        yield word, sum(counts)

    def _total(self, word: str, counts: Iterable[int]) -> Pairs:
        yield word, str(sum(counts))

    def _floats(self, _: None, line: str) -> Pairs:
        key, value = line.split(",")
        yield key, (float(value), 1)

    def _add_states(self, key: str, states: Iterable[list[float]]) -> Pairs:
        yield key, [sum(column) for column in zip(*states, strict=True)]

    def _mean(self, key: str, states: Iterable[list[float]]) -> Pairs:
        for _, (total, count) in self._add_states(key, states):
            yield key, str(total / count)

    def _integers(self, _: None, line: str) -> Pairs:
        key, value = line.split(",")
        yield key, int(value)

    def _median(self, key: str, values: Iterable[int]) -> Pairs:
        ordered = sorted(values)
        yield key, str(ordered[(len(ordered) - 1) // 2])

    def _line(self, _: None, line: str) -> Pairs:
        yield line, None

    def _repeat(self, line: str, values: Iterable[None]) -> Pairs:
        for _ in values:
            yield line, None


if __name__ == "__main__":
    Workloads.run()

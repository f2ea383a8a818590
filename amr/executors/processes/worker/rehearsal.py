"""A small job of amr's own, run before a process gets real work, and discarded.

In the spawner it makes the libraries import and cache what they do on first use. In a spare worker
it copies the shared pages that a real job would otherwise stop to copy.
"""

from collections.abc import Iterable, Iterator, Sequence

from amr.formats.text.spelling import plain_texts
from amr.model.aggregators import Sum
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.model.stores import Sink, Source, Split
from amr.records.pickling import pack, unpack
from amr.schedule.tasks import Kind, Task, Try
from amr.tasks.orders import Order
from amr.tasks.runner import AttemptRunner
from amr.tasks.stage import Stage


class Numbers(Source):
    """A split is a count, and gives so many pairs of a text and a number."""

    def splits(self) -> Iterable[int]:
        return ()

    def read(self, split: int) -> Iterator[tuple[str, int]]:
        return ((str(number % 1000), number) for number in range(split))


class Discard(Sink):
    """Spells the keys as text, as a real sink would, and keeps nothing."""

    def write(self, part: str, attempt: int, pairs: Iterable[tuple[object, object]]) -> int:
        return len(plain_texts([key for key, _ in pairs]))

    def commit(self, receipts: Sequence[object]) -> None:
        pass


def rehearse() -> None:
    """Map, shuffle and sum a few hundred pairs."""
    job, frames = Job(reduce=Sum()), list[bytes]()
    stage = unpack(pack(Stage(job, Numbers(), Discard(), Options(mappers=1, reducers=2), "")))
    runner = AttemptRunner(stage, 0, lambda _, __, frame: frames.append(frame))
    mapping = Order(0, (Try(Task(Kind.MAP, 0), 1),), True, [Split(400)])
    pack(runner.run_order(unpack(pack(mapping))))
    runner.run_order(Order(1, (Try(Task(Kind.REDUCE, 0), 1),), True), lambda *_: frames[:1])

"""A small job of amr's own, run before a process gets real work, and discarded.

In the spawner it makes the libraries import and cache what they do on first use. In a spare worker
it copies the shared pages that a real job would otherwise stop to copy.
"""

from collections.abc import Iterable, Iterator, Sequence

from amr.formats.text.source import text
from amr.formats.text.spelling import plain_texts
from amr.model.aggregators import Sum
from amr.model.job import Job
from amr.model.settings.options import Options
from amr.model.stores import Sink
from amr.records.pickling import pack, unpack
from amr.schedule.tasks import Kind, Task, Try
from amr.tasks.orders import Order
from amr.tasks.runner import AttemptRunner
from amr.tasks.stage import Stage


def _words(line: str) -> Iterator[tuple[str, int]]:
    for word in line.split():
        yield word, 1


class Discard(Sink):
    """Spells the keys as text, as a real sink would, and keeps nothing."""

    def write(self, part: str, attempt: int, pairs: Iterable[tuple[object, object]]) -> int:
        return len(plain_texts([key for key, _ in pairs]))

    def commit(self, receipts: Sequence[object]) -> None:
        pass


def rehearse() -> None:
    """Count the words of this file."""
    source, frames = text(__file__), list[bytes]()
    job = Job(map=_words, reduce=Sum())
    stage = unpack(pack(Stage(job, source, Discard(), Options(mappers=1, reducers=2), "")))
    runner = AttemptRunner(stage, 0, lambda _, __, frame: frames.append(frame))
    mapping = Order(0, (Try(Task(Kind.MAP, 0), 1),), True, source.plan(None, 1))
    pack(runner.run_order(unpack(pack(mapping))))
    runner.run_order(Order(1, (Try(Task(Kind.REDUCE, 0), 1),), True), lambda *_: frames[:1])

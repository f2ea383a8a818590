"""What one part of a job sets up around a `yield` never reaches another part."""

import contextvars
import decimal
import os
import threading
import warnings
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import pytest

import amr
from amr.tasks.calls.pausing import is_inside_with
from amr.testing import InlineEngine

TIGHT = {"memory": "100kB", "mappers": 1, "reducers": 1}


@pytest.fixture(params=["processes", "inline"])
def run(request, engine):
    return (engine if request.param == "processes" else InlineEngine()).run_sync


def total(key, values):
    yield key, sum(values)


def quarters(n):
    with decimal.localcontext(prec=6):
        yield "t", Decimal(n % 100 + 1) / 4


class Careless(amr.Mapper):
    def setup(self):
        decimal.getcontext().prec = 4

    def map(self, n):
        yield "t", Decimal(n % 100 + 1) / 4 + Decimal("1e-9")


@pytest.mark.parametrize("parts", [{"reduce": amr.Sum()}, {"combiner": total, "reduce": total}])
@pytest.mark.parametrize("mapper", [quarters, Careless()])
def test_a_combiner_keeps_its_own_precision(run, mapper, parts):
    result = run(amr.Job(map=mapper, **parts), amr.splits(range(24_000)), **TIGHT)
    assert result.pairs == [("t", Decimal("303000"))]
    assert decimal.getcontext().prec == 28


def surroundings():
    """Return a way to change some state for a block, and a way to ask whether it is changed."""
    variable, lock = contextvars.ContextVar("variable", default=False), threading.Lock()

    @contextmanager
    def setting():
        token = variable.set(True)
        yield
        variable.reset(token)

    return {
        "variable": (setting, variable.get),
        "errstate": (lambda: np.errstate(all="raise"), lambda: np.geterr()["over"] == "raise"),
        "lock": (lambda: lock, lock.locked),
        "warnings": (
            lambda: warnings.catch_warnings(action="error", category=BytesWarning),
            lambda: warnings.filters[0][::2] == ("error", BytesWarning, 0),
        ),
    }


@dataclass
class Shared:
    """Makes its state in the process that uses it, once for all copies."""

    name: str

    def __getitem__(self, index):
        if not hasattr(Shared, "made"):
            Shared.made = surroundings()
        return Shared.made[self.name][index]


class Asking(amr.Sink):
    def __init__(self, shared):
        self.shared = shared

    def write(self, part, attempt, pairs):
        return [self.shared[1]() for _ in pairs]

    def commit(self, receipts):
        self.answers = [answer for receipt in receipts for answer in receipt]


@pytest.mark.parametrize("name", surroundings())
@pytest.mark.parametrize("counts", [[30_000, 30_000], [3] * 8000], ids=["long", "short"])
@pytest.mark.parametrize("delegates", [False, True])
def test_a_combiner_never_runs_inside_the_maps_with(engine, name, counts, delegates):
    shared = Shared(name)

    def inside(count):
        with shared[0]():
            for n in range(count):
                yield n % 5, int(shared[1]())

    def asking(key, values):
        assert not shared[1]()
        yield key, sum(values)

    mapper = (lambda count: ((k, v) for k, v in inside(count))) if delegates else inside
    job = amr.Job(map=mapper, combiner=asking, reduce=asking)
    result = engine.run_sync(job, amr.splits(counts), **TIGHT)
    assert sum(result.to_dict().values()) == sum(counts)


@pytest.mark.parametrize("counts", [[30_000], [3] * 8000], ids=["long", "short"])
def test_a_combiner_never_runs_before_the_maps_finally(engine, counts):
    def by_hand(count):
        os.environ["INSIDE_THE_MAP"] = "yes"
        try:
            for n in range(count):
                yield n % 5, 1
        finally:
            del os.environ["INSIDE_THE_MAP"]

    def asking(key, values):
        assert "INSIDE_THE_MAP" not in os.environ
        yield key, sum(values)

    job = amr.Job(map=by_hand, combiner=asking, reduce=asking)
    result = engine.run_sync(job, amr.splits(counts), **TIGHT)
    assert sum(result.to_dict().values()) == sum(counts)


@pytest.mark.parametrize("name", surroundings())
@pytest.mark.parametrize("reducers", [0, 1])
def test_a_sink_never_runs_inside_a_with(engine, name, reducers):
    shared = Shared(name)

    def inside(*_):
        with shared[0]():
            for n in range(100):
                yield n, 1

    job = amr.Job(reduce=inside) if reducers else amr.Job(map=inside)
    sink = Asking(shared)
    engine.run_sync(job, [(1, 1), (2, 2)], output=sink, reducers=reducers)
    assert sink.answers == [False] * 200


class Rounding(amr.Source, amr.Sink):
    def splits(self):
        return [0]

    def read(self, split):
        with decimal.localcontext(prec=2):
            yield from range(5000)

    def write(self, part, attempt, pairs):
        with decimal.localcontext(prec=3):
            return {key for key, _ in pairs}

    def commit(self, receipts):
        self.keys = set().union(*receipts)


def test_a_source_and_a_sink_keep_their_precision_to_themselves(run):
    job = amr.Job(
        map=lambda _: [(decimal.getcontext().prec, 1)],
        reduce=lambda key, _: [((key, decimal.getcontext().prec), 1)],
    )
    run(job, Rounding(), output=(sink := Rounding()))
    assert sink.keys == {(28, 28)}


def test_output_stays_in_place_while_a_map_is_in_another_folder(run, tmp_path):
    def elsewhere(n):
        with chdir(tmp_path / "other"):
            yield n, 1

    (tmp_path / "other").mkdir()
    with chdir(tmp_path):
        run(amr.Job(map=elsewhere), range(50), output="out", reducers=0)
    assert sum(part.read_text().count("\n") for part in tmp_path.glob("out/part-*")) == 50


def test_a_failure_after_held_pairs_names_its_record(run):
    def fails_late(n):
        with threading.Lock():
            yield from [("k", 1 // (n - 700))] * 7

    with pytest.raises(amr.TaskError, match="record 701: ZeroDivisionError"):
        run(amr.Job(map=fails_late, combiner=total, reduce=total), amr.splits(range(900)))


def test_an_open_file_or_an_except_holds_nothing_back():
    def lines():
        try:
            with open(__file__) as file:
                yield from file
        except OSError as error:
            print(error)

    next(paused := lines())
    assert not is_inside_with(paused)
    paused.close()


@dataclass(unsafe_hash=True)
class Cursor:
    row: int = 0


class Reusing(amr.Aggregator):
    def __init__(self):
        self.result = []

    def start(self, value):
        return value

    def merge(self, a, b):
        return a + b

    def finish(self, state):
        self.result[:] = [state]
        return self.result


@pytest.mark.parametrize("count", [5, 25_000])
def test_a_reused_key_is_taken_as_it_was(run, count):
    cursor = Cursor()

    def rows(row, *_):
        cursor.row = row
        yield cursor, 1
        yield (cursor, "in a tuple"), 1

    expected = [key for row in range(count) for key in (Cursor(row), (Cursor(row), "in a tuple"))]
    result = run(amr.Job(map=rows), amr.splits(range(count)), reducers=0)
    assert [key for key, _ in result.pairs] == expected
    result = run(amr.Job(reduce=rows), [(row, 1) for row in range(5)], reducers=1)
    assert [key for key, _ in result.pairs] == expected[:10]


def test_a_reused_result_is_taken_as_it_was(run):
    pairs = [(n, {"x": n, "y": -n}) for n in range(5)]
    job = amr.Job(reduce=amr.Fields(x=(reusing := Reusing()), y=reusing))
    assert run(job, pairs).to_dict() == {n: {"x": [n], "y": [-n]} for n in range(5)}
    job = amr.Job(map=lambda pair: [(pair[0], pair[0])], reduce=reusing)
    assert run(job, pairs).to_dict() == {n: [n] for n in range(5)}

"""Classes that one factory makes share a name, and a dict still keeps their keys apart."""

import importlib
import sys
from collections import Counter
from dataclasses import dataclass
from enum import Enum

import pytest

import amr
from amr.testing import InlineEngine

UNITS = """
from dataclasses import dataclass

def unit():
    @dataclass(frozen=True)
    class Unit:
        size: int
    return Unit

Metre, Foot = unit(), unit()

def measure(record):
    yield (record if not isinstance(record, str) else globals()[record](1)), 1
"""


def member():
    return Enum("Side", "LEFT").LEFT


def instance():
    @dataclass(frozen=True)
    class Unit:
        size: int

    return Unit(1)


@pytest.fixture
def units(tmp_path, monkeypatch):
    (tmp_path / "made_units.py").write_text(UNITS)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("made_units")
    del sys.modules["made_units"]


@pytest.mark.parametrize("make", [member, instance])
@pytest.mark.parametrize("is_inline", [False, True])
def test_classes_from_the_driver_stay_apart(engine, make, is_inline):
    first, second = make(), make()
    keys = [first, second, first, (first,), (second,)]
    run = (InlineEngine() if is_inline else engine).run_sync
    one_each = amr.splits(*[[(key, 1)] for key in keys])
    assert run(amr.Job(reduce=amr.Sum()), one_each).to_dict() == Counter(keys)
    in_the_job = amr.Job(map=lambda index: [(keys[index], 1)], reduce=amr.Sum())
    assert run(in_the_job.then(amr.Job(reduce=amr.Sum())), range(5)).to_dict() == Counter(keys)


def test_classes_that_each_worker_imports_are_known_by_their_globals(engine, units):
    source = amr.splits(["Metre"], ["Foot"], [units.Metre(1)], ["Metre"])
    result = engine.run_sync(amr.Job(map=units.measure, reduce=amr.Sum()), source)
    assert result.to_dict() == {units.Metre(1): 3, units.Foot(1): 1}


@pytest.mark.parametrize("make", [member, instance])
def test_a_class_made_inside_a_task_is_refused(engine, make):
    with pytest.raises(amr.TaskError, match=r"made inside a worker.*Assign the class to a global"):
        engine.run_sync(amr.Job(map=lambda _: [(make(), 1)], reduce=amr.Sum()), [1, 2])

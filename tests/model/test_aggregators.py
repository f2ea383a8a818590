import pickle
from dataclasses import dataclass

import pytest

import amr

PLAIN = [amr.Sum, amr.Min, amr.Max, amr.Count, amr.Mean, amr.Distinct]


@pytest.mark.parametrize("kind", PLAIN)
def test_a_column_as_the_argument_gets_a_hint(kind):
    for mistake in (lambda: kind("x"), lambda: kind(column="x")):
        with pytest.raises(amr.UsageError, match=rf"Fields\(price=amr.{kind.__name__}\(\)\)"):
            mistake()
    assert pickle.loads(pickle.dumps(kind())) == kind()


def test_a_subclass_may_have_settings():
    @dataclass(frozen=True)
    class Scaled(amr.Sum):
        factor: int

    assert Scaled(2).factor == 2


def test_a_column_as_the_key_of_top_gets_a_hint():
    with pytest.raises(amr.UsageError, match="key='price' must be a function"):
        amr.Top(3, key="price")

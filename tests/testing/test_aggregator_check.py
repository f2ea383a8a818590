import operator
import random
import threading

import pytest

import amr
from amr.testing import check_aggregator

VALUES = random.Random(2).sample(range(1, 100), 30)


class Median(amr.Aggregator):
    def start(self, value):
        return [value]

    def merge(self, a, b):
        a += b
        return a

    def finish(self, state):
        return sorted(state)[len(state) // 2]


class Unsorted(Median):
    def finish(self, state):
        return state


class OneList(Median):
    def __init__(self):
        self.items = []

    def start(self, value):
        self.items.append(value)
        return list(self.items)

    finish = staticmethod(len)


class ForgetfulAdd(Median):
    def add(self, state, value):
        return state

    finish = staticmethod(len)


class Locked(amr.Aggregator):
    def start(self, value):
        return value, threading.Lock()

    def merge(self, a, b):
        return a[0] + b[0], a[1]

    def finish(self, state):
        return state[0]


@pytest.mark.parametrize(
    ("aggregator", "fewest", "fix"),
    [
        (amr.Fold(lambda a, b: (a + b) / 2), 3, "amr.Mean"),
        (amr.Fold(operator.sub), 3, "Subtraction"),
        (amr.Fold(lambda a, b: a), 2, r"merge\(b, a\)"),
        (amr.Fold(lambda a, b: abs(a - b)), 3, "however the values are grouped"),
        (Unsorted(), 2, "Sort in finish"),
        (OneList(), 1, "Keys share state"),
        (ForgetfulAdd(), 2, r"add\(s, v\)"),
        (Locked(), 1, "survive pickle"),
    ],
)
def test_a_broken_law_is_shown_on_the_fewest_values(aggregator, fewest, fix):
    with pytest.raises(amr.CombinerError, match=fix) as caught:
        check_aggregator(aggregator, VALUES)
    assert str(caught.value).splitlines()[0].count(",") == fewest - 1


def test_the_message_has_both_results():
    with pytest.raises(amr.CombinerError, match="one by one: -4\n  merged from the right: 2\n"):
        check_aggregator(amr.Fold(operator.sub), [1, 2, 3])


@pytest.mark.parametrize(
    "aggregator",
    [
        *(kind() for kind in (amr.Sum, amr.Min, amr.Max, amr.Count, amr.Mean, amr.Variance)),
        *(amr.Distinct(), amr.Top(3), amr.Top(2, key=lambda n: n // 5), Median()),
    ],
)
def test_lawful_aggregators_pass(aggregator):
    assert check_aggregator(aggregator, (n / 7 for n in VALUES)) is None


async def test_the_values_are_left_as_they_were():
    values = [{1}, {2}, {3}]
    check_aggregator(amr.Fold(operator.ior), values)
    assert values == [{1}, {2}, {3}]


def test_wrong_use_is_refused():
    with pytest.raises(amr.UsageError, match="instance"):
        check_aggregator(amr.Sum, [1])
    with pytest.raises(amr.UsageError, match="needs values"):
        check_aggregator(amr.Sum(), [])
    with pytest.raises(amr.TaskError, match="is text"):
        check_aggregator(amr.Sum(), ["1"])

"""Hypothesis strategies for keys and values."""

import enum
from collections import Counter, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, timedelta, timezone
from decimal import Decimal

from hypothesis import strategies as st

Point = namedtuple("Point", "x y")


@dataclass(frozen=True)
class Place:
    name: object
    floor: object


Nothing = namedtuple("Nothing", "")


@dataclass(frozen=True)
class Noted:
    number: int
    note: str = field(compare=False)


@dataclass(frozen=True, slots=True)
class Slim:
    number: float


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Colour(enum.Enum):
    RED = "r"
    GREEN = "g"


texts = st.text(st.sampled_from("\0\1\2abé\ud800😀"), max_size=12) | st.text(max_size=20)
int64s = (
    st.integers(-3, 3)
    | st.integers(-(2**63), 2**63 - 1)
    | st.builds(lambda sign, n: sign * (2**53 + n), st.sampled_from([1, -1]), st.integers(-3, 3))
)
floats = st.floats(allow_nan=False) | st.integers(-3, 3).map(float)
numbers = (
    int64s
    | floats
    | st.booleans()
    | st.integers(-(2**1100), 2**1100)
    | st.decimals(allow_nan=False)
    | st.builds(lambda n, d: Decimal(n) + d, int64s, st.decimals(-1, 1, places=3))
)
zones = st.sampled_from([UTC, timezone(timedelta(hours=2))])
ORDERED_KINDS = [
    texts,
    int64s,
    floats,
    numbers,
    st.binary(max_size=10),
    st.dates(),
    st.datetimes(),
    st.datetimes(timezones=zones),
    st.times(),
    st.timedeltas(),
    st.uuids(),
    st.tuples(texts, int64s),
    st.tuples(numbers, st.binary(max_size=3), st.tuples(texts)),
    st.lists(texts, max_size=3).map(tuple),
]
keys = st.recursive(
    st.one_of(*ORDERED_KINDS, st.none(), st.sampled_from(Colour)),
    lambda inner: (
        st.tuples(inner) | st.builds(Point, inner, inner) | st.builds(Place, inner, inner)
    ),
    max_leaves=3,
)
SHAPED_KINDS = [
    st.sampled_from(Colour),
    st.sampled_from([Access.READ, Access.READ | Access.WRITE, Access(0)]),
    st.datetimes(timezones=st.just(UTC)).map(lambda moment: moment.replace(fold=0)),
    st.datetimes().map(lambda moment: moment.replace(fold=0)),
    st.integers(-(2**63) - 1, 2**63).map(lambda count: timedelta(microseconds=count)),
    st.sampled_from([0.0, -0.0, 1.0, 0.5]),
    st.tuples(texts, st.booleans() | st.none()),
    st.tuples(st.dates(), st.sampled_from(Colour), floats),
    st.builds(Point, texts, st.builds(Place, int64s, st.tuples(st.booleans()))),
    st.builds(Place, texts, numbers),
    st.builds(Noted, int64s, texts),
    st.builds(Slim, floats),
    st.just(Nothing()),
]
atoms = [texts, int64s, floats, st.booleans(), st.binary(max_size=5), st.none()]
VALUE_KINDS = [
    *atoms,
    *[atom | st.none() for atom in atoms],
    st.one_of(atoms),
    int64s | floats | st.none(),
    st.tuples(int64s | floats, texts),
    *SHAPED_KINDS,
    st.dates(),
    st.decimals(),
    st.timedeltas(),
    st.datetimes(timezones=zones | st.none()),
    st.datetimes(timezones=st.just(timezone(timedelta(hours=-3), "BRT"))).map(
        lambda moment: moment.replace(fold=0)
    ),
    st.tuples(int64s, texts | st.none()),
    st.fixed_dictionaries({"a": floats, "b": st.lists(int64s, max_size=2)}),
    st.dictionaries(st.sampled_from(["a", "b", 1]), int64s).map(Counter),
    st.builds(Point, int64s, st.tuples(floats)),
    st.builds(Place, texts, numbers),
    st.binary(max_size=3).map(bytearray),
]


def columns(kinds, **sizes):
    """Lists whose items are all of one kind, which is what the fast paths look for."""
    return st.one_of([st.lists(kind, **sizes) for kind in kinds])

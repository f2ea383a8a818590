"""The user code that amr and its Python peers share.

A sale is the line `user,item,price,time`, and a reading the line `key,value`.
"""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import dropwhile, pairwise
from typing import Any

Pair = tuple[Any, Any]
Pairs = Iterator[Pair]

SALE_FIELDS = ("user", "item", "price", "time")


@dataclass
class Sale:
    """A value of the user's own class."""

    item: str
    price: int


def words(line: str) -> Pairs:
    """Yield each word with a count of one."""
    for word in line.split():
        yield word, 1


def float_reading(line: str) -> Pairs:
    """Yield a reading whose value is a float."""
    key, value = line.split(",")
    yield key, float(value)


def int_reading(line: str) -> Pairs:
    """Yield a reading whose value is an integer."""
    key, value = line.split(",")
    yield key, int(value)


def whole_line(line: str) -> Pairs:
    """Yield the line as a key."""
    yield line, None


def price_by_user(line: str) -> Pairs:
    """Yield a string key and an integer."""
    user, _, price, _ = line.split(",")
    yield user, int(price)


def listed_price(line: str) -> list[Pair]:
    """Return the same pair in a list, which amr cannot rewrite as it does a `yield`."""
    user, _, price, _ = line.split(",")
    return [(user, int(price))]


def date_key(line: str) -> Pairs:
    """Yield a date as the key."""
    _, _, price, time = line.split(",")
    yield date.fromordinal(730_000 + int(time) % 5000), int(price)


def price_of_record(sale: Any) -> Pairs:
    """Yield the same pair from a parsed record."""
    yield sale["user"], int(sale["price"])


def tuple_key(line: str) -> Pairs:
    """Yield a key of a string and an integer."""
    _, item, price, time = line.split(",")
    yield (item, int(time) % 24), int(price)


def mixed_key(line: str) -> Pairs:
    """Yield a key that is a string, an integer or a float."""
    user, _, price, _ = line.split(",")
    number = int(user[1:])
    yield (user, number, number + 0.5)[number % 3], int(price)


def tuple_value(line: str) -> Pairs:
    """Yield the value `(time, price)`."""
    user, _, price, time = line.split(",")
    yield user, (int(time), int(price))


def dict_value(line: str) -> Pairs:
    """Yield a dict as the value."""
    user, item, price, _ = line.split(",")
    yield user, {"item": item, "price": int(price)}


def dataclass_value(line: str) -> Pairs:
    """Yield a `Sale` as the value."""
    user, item, price, _ = line.split(",")
    yield user, Sale(item, int(price))


def dear_sale(line: str) -> Pairs:
    """Keep about half of the sales."""
    user, item, price, _ = line.split(",")
    if int(price) >= 500:
        yield user, item.upper()


def total_band(pair: Pair) -> Pairs:
    """Count a user under the hundred that their total falls in."""
    yield pair[1] // 100, 1


def churn(line: str) -> Pairs:
    """Spend nearly all of the job's time in the mapper's own arithmetic."""
    _, item, _, time = line.split(",")
    state = int(time)
    for _ in range(300):
        state = (state * 75 + 74) % 65537
    yield item, state


def tagged(record: tuple[str, str]) -> Pairs:
    """Yield a line of either side of the join under its user, with the side's name."""
    side, line = record
    fields = line.split(",")
    yield fields[0], (side, int(fields[2] if side == "sales" else fields[1]))


def joined(user: str, values: Sequence[tuple[str, int]]) -> Pairs:
    """Pair a user's region with the price of each of their sales."""
    regions = [number for side, number in values if side == "users"]
    for side, price in values:
        if side == "sales":
            for region in regions:
                yield user, (region, price)


def total(key: Any, values: Sequence[int]) -> Pairs:
    """Sum, as a plain function."""
    yield key, sum(values)


def median(key: str, values: Sequence[int]) -> Pairs:
    """Yield the lower median, with which no combiner can help."""
    ordered = sorted(values)
    yield key, ordered[(len(ordered) - 1) // 2]


def last_price(user: str, values: Sequence[tuple[int, int]]) -> Pairs:
    """Yield the price of the latest sale."""
    yield user, max(values)[1]


def dearest_of_dicts(user: str, sales: Sequence[dict[str, Any]]) -> Pairs:
    """Yield the dearest item."""
    yield user, max((sale["price"], sale["item"]) for sale in sales)[1]


def dearest_of_objects(user: str, sales: Sequence[Sale]) -> Pairs:
    """Yield the dearest item."""
    yield user, max((sale.price, sale.item) for sale in sales)[1]


def time_of(value: tuple[int, int]) -> int:
    """Return the time of a `(time, price)`."""
    return value[0]


def rises(user: str, values: Sequence[tuple[int, int]]) -> Pairs:
    """Count price rises, which is right only when values come in time order."""
    yield user, sum(after[1] > before[1] for before, after in pairwise(values))


class Spread:
    """The steps of a custom aggregator: the greatest value less the least."""

    def start(self, value: int) -> tuple[int, int]:
        """Return the state for one value."""
        return value, value

    def add(self, state: tuple[int, int], value: int) -> tuple[int, int]:
        """Return the state with one more value."""
        low, high = state
        return (value if value < low else low), (value if value > high else high)

    def merge(self, a: tuple[int, int], b: tuple[int, int]) -> tuple[int, int]:
        """Return the state for the values of both."""
        return min(a[0], b[0]), max(a[1], b[1])

    def finish(self, state: tuple[int, int]) -> int:
        """Return the spread."""
        return state[1] - state[0]


def as_text(pair: Pair) -> str:
    """Return a pair as an output line."""
    return f"{pair[0]}\t{pair[1]}"


def as_csv(pair: Pair) -> str:
    """Return a pair as a CSV line. No generated key needs quotes."""
    return f"{pair[0]},{pair[1]}"


def as_record(pair: Pair) -> dict[str, Any]:
    """Return a pair as a record for JSON Lines."""
    return {"key": pair[0], "value": pair[1]}


def csv_records(lines: Iterable[str]) -> Iterator[dict[str, str]]:
    """Parse one partition of a CSV file of sales, which may open with the header."""
    return csv.DictReader(dropwhile(lambda line: line.startswith("user,"), lines), SALE_FIELDS)

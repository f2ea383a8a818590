"""Makers of the everyday jobs' input. Each returns its lines."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from scripts.benchmark.cases import Data

Generator = np.random.Generator


def _popular(rng: Generator, choices: int, count: int) -> list[int]:
    """Draw numbers below `choices` with Zipf frequencies."""
    weights = 1 / np.arange(1, choices + 1)
    return rng.choice(choices, count, p=weights / weights.sum()).tolist()


def _below(rng: Generator, limit: int, count: int) -> list[int]:
    return rng.integers(0, limit, count).tolist()


def weather(rng: Generator, data: Data) -> Iterator[str]:
    """NOAA's fixed-width records: a hundred years, with a few readings missing or suspect."""
    middle = "0101060041+64333+023450FM-12+000599999V0202701N015919999999N0000001N9"[:68]
    for year, tenths in zip(_below(rng, 100, data.rows), _below(rng, 700, data.rows), strict=True):
        reading = "+99999" if tenths < 10 else f"{tenths - 300:+05}{2 if tenths % 97 == 0 else 1}"
        yield f"002902907099999{1901 + year}{middle}{reading}+99999102001"


def log(rng: Generator, data: Data) -> Iterator[str]:
    """A web server's access log of one day, with `keys` URLs."""
    columns = _popular(rng, 50_000, data.rows), _popular(rng, data.keys, data.rows)
    for row, (client, url, size) in enumerate(
        zip(*columns, _below(rng, 50_000, data.rows), strict=True)
    ):
        second = row * 86_400 // data.rows
        ending = ("304 -", f"404 {size}", f"200 {size}")[min(size % 20, 2)]
        address = f"10.{client % 7}.{client >> 8}.{client & 255}"
        time = f"03/Mar/2024:{second // 3600:02}:{second // 60 % 60:02}:{second % 60:02} +0000"
        yield f'{address} - - [{time}] "GET /shop/item/{url} HTTP/1.1" {ending}'


def orders(rng: Generator, data: Data) -> Iterator[str]:
    """JSON orders of one to four items, whose discounts are integers, floats or null."""
    products = iter(_popular(rng, data.keys, 4 * data.rows))
    dice = iter(_below(rng, 1 << 20, 4 * data.rows))
    for number, customer in enumerate(_below(rng, 100_000, data.rows)):
        items = [
            {
                "sku": f"p{next(products)}",
                "quantity": 1 + die % 5,
                "discount": (None, None, 5, (die >> 4) % 40 + 0.5)[die % 4],
                "tags": [f"tag{(die >> shift) % 30}" for shift in range(3, 3 + (die >> 9) % 4)],
            }
            for _, die in zip(range(1 + number % 4), dice, strict=False)
        ]
        buyer = {"id": customer, "country": f"c{customer % 20}", "email": None}
        yield json.dumps({"id": number, "customer": buyer, "items": items})


def points(rng: Generator, data: Data) -> Iterator[str]:
    """Points of 16 dimensions."""
    for point in rng.random((data.rows, 16)).round(4).tolist():
        yield ",".join(map(str, point))


def edges(rng: Generator, data: Data) -> Iterator[str]:
    """Links between `keys` pages. Every page links somewhere, and a few are linked to often."""
    for row, target in enumerate(_popular(rng, data.keys, data.rows)):
        yield f"n{row % data.keys} n{target}"


def patents(rng: Generator, data: Data) -> Iterator[str]:
    """`keys` rows of the NBER's table of patents."""
    for row, country in enumerate(_popular(rng, 60, data.keys)):
        yield f"{3_000_000 + row};1975;5485;1974;C{country};MA;597185;6;6;2;6;63;5;0;0.6;;0;;27;1"


def citations(rng: Generator, data: Data) -> Iterator[str]:
    """Which patent cites which."""
    for row, cited in enumerate(_below(rng, data.keys, data.rows)):
        yield f"{4_000_000 + row // 5};{3_000_000 + cited}"


def clicks(rng: Generator, data: Data) -> Iterator[str]:
    """A CSV file of clicks, in which each user comes on one of ten visits."""
    yield "user,time"
    columns = (_below(rng, limit, data.rows) for limit in (data.keys, 10, 1500))
    for user, visit, second in zip(*columns, strict=True):
        yield f"u{user},{1_700_000_000 + visit * 80_000 + user % 40_000 + second}"


def friends(rng: Generator, data: Data) -> Iterable[str]:
    """Each person with their friends, who are about 16 of the hundred nearest."""
    known = defaultdict(set)
    for row, step in enumerate(_below(rng, 50, 8 * data.rows)):
        person, friend = row // 8, (row // 8 + step + 1) % data.rows
        known[person].add(friend)
        known[friend].add(person)
    return (" ".join(f"p{one}" for one in (person, *known[person])) for person in known)

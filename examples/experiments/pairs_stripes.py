"""Word co-occurrence as pairs and as stripes. Writes pairs_stripes.html.

Both count how often two words stand within two places of each other. Pairs emits a record for each
such meeting. Stripes emits one for each word, with the counts of its neighbours.
"""

import asyncio
import random
import sys
from collections import Counter

import amr

WINDOW = 2


def neighbourhoods(line):
    words = line.split()
    for index, word in enumerate(words):
        yield word, words[max(0, index - WINDOW) : index] + words[index + 1 : index + 1 + WINDOW]


def pairs(line):
    for word, neighbours in neighbourhoods(line):
        for neighbour in neighbours:
            yield (word, neighbour), 1


def stripes(line):
    for word, neighbours in neighbourhoods(line):
        yield word, dict(Counter(neighbours))


def add_stripes(word, stripes):
    total = Counter()
    for stripe in stripes:
        total.update(stripe)
    yield word, dict(total)


def stripe_as_pairs(word, stripes):
    for _, total in add_stripes(word, stripes):
        for neighbour, count in total.items():
            yield (word, neighbour), count


JOBS = {
    "pairs": amr.Job(map=pairs, reduce=amr.Sum()),
    "stripes": amr.Job(map=stripes, combiner=add_stripes, reduce=stripe_as_pairs),
}


def made_up_lines(count=8_000):
    rng, ranks = random.Random(0), range(1, 501)
    words, weights = [f"word{rank}" for rank in ranks], [1 / rank for rank in ranks]
    return [" ".join(rng.choices(words, weights, k=12)) for _ in range(count)]


async def experiment(source, repeat=3):
    return await amr.compare(
        JOBS,
        source,
        combine=["off", "node"],
        mappers=2,
        reducers=2,
        compression="none",
        network="20Mbit/s",
        repeat=repeat,
    )


if __name__ == "__main__":
    table = asyncio.run(experiment(amr.text(sys.argv[1:]) if sys.argv[1:] else made_up_lines()))
    print(table)
    table.to_html("pairs_stripes.html")

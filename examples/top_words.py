"""The most frequent words, in two ways.

amr run examples/top_words.py:exact books/ -p top=20
amr run examples/top_words.py:approximate books/
"""

from collections import Counter

import amr


def wanted():
    return int(amr.context().params.get("top", 10))


def words(line):
    for word in line.split():
        yield word, 1


def by_count(pair):
    word, count = pair
    yield (-count, word), None


class First(amr.Reducer):
    """Keys arrive in order, so the first ones are the top."""

    def setup(self):
        self.left = wanted()

    def reduce(self, key, _):
        self.left -= 1
        if self.left >= 0:
            yield key[1], -key[0]


class SplitTop(amr.Mapper):
    """Counts within the map, and sends only its own split's top words."""

    def setup(self):
        self.counts = Counter()

    def map(self, line):
        self.counts.update(line.split())

    def cleanup(self):
        yield from self.counts.most_common(wanted())


ranking = amr.Job(map=by_count, reduce=First())

job = exact = amr.Job(map=words, reduce=amr.Sum()).then(ranking, reducers=1)

# Far less crosses the network, but a word loses its count in each split where it misses the top.
approximate = amr.Job(map=SplitTop(), reduce=amr.Sum()).then(ranking, reducers=1)

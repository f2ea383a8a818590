"""How often two words stand near each other, by pairs and by stripes. Both give the same output.

amr run examples/cooccurrence.py:pairs books/
amr run examples/cooccurrence.py:stripes books/
"""

from collections import Counter

import amr

WINDOW = 2


def neighbours(line):
    words = line.split()
    for at, word in enumerate(words):
        yield word, words[max(at - WINDOW, 0) : at] + words[at + 1 : at + 1 + WINDOW]


def each_pair(line):
    for word, others in neighbours(line):
        for other in others:
            yield (word, other), 1


def each_stripe(line):
    for word, others in neighbours(line):
        yield word, Counter(others)


def add_stripes(word, stripes):
    total = Counter()
    for stripe in stripes:
        total.update(stripe)
    yield word, total


def as_pairs(word, stripes):
    for _, total in add_stripes(word, stripes):
        for other in sorted(total):
            yield (word, other), total[other]


job = pairs = amr.Job(map=each_pair, reduce=amr.Sum())
stripes = amr.Job(map=each_stripe, combiner=add_stripes, reduce=as_pairs)

"""Word count, with and without a combiner.

amr run examples/word_count.py books/
amr compare examples/word_count.py:job,examples/word_count.py:plain books/ --network 10Mbit/s
"""

import amr


def words(line):
    for word in line.split():
        yield word, 1


def total(word, counts):
    yield word, sum(counts)


# A sum of sums is the sum, so the reducer can be its own combiner.
job = amr.Job(map=words, combiner=total, reduce=total)
plain = amr.Job(map=words, reduce=total)

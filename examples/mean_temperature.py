"""A mean done right. A mean of means is wrong, so the combiner carries a sum and a count.

amr run examples/mean_temperature.py weather/
"""

from max_temperature import reading

import amr


def counted(line):
    for year, tenths in reading(line):
        yield year, (tenths, 1)


def add(year, parts):
    yield year, (sum(total for total, _ in parts), sum(count for _, count in parts))


def mean(year, parts):
    for _, (total, count) in add(year, parts):
        yield year, total / count


job = amr.Job(map=counted, combiner=add, reduce=mean)

# The aggregator does just that.
short = amr.Job(map=reading, reduce=amr.Mean())

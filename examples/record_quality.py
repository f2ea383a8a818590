"""Counts good and bad weather records with counters, and the good ones of each year as pairs.

amr run examples/record_quality.py weather/
"""

import re
from enum import Enum, auto

import amr

RECORD = re.compile(r".{15}(\d{4}).{68}([+-]\d{4})(.)")


class Records(Enum):
    GOOD = auto()
    MISSING = auto()
    SUSPECT = auto()
    MALFORMED = auto()


def check(line):
    if not (record := RECORD.match(line)):
        amr.counter(Records.MALFORMED).increment()
        return
    year, tenths, quality = record.groups()
    amr.counter("quality code", quality).increment()
    if tenths == "+9999":
        amr.counter(Records.MISSING).increment()
    elif quality not in "01459":
        amr.counter(Records.SUSPECT).increment()
    else:
        amr.counter(Records.GOOD).increment()
        yield int(year), 1


job = amr.Job(map=check, reduce=amr.Sum())

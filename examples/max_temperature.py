"""The highest temperature of each year, in tenths of a degree, from NOAA's fixed-width records.

amr run examples/max_temperature.py weather/
"""

import amr


def reading(line):
    year, tenths, quality = line[15:19], line[87:92], line[92]
    if tenths != "+9999" and quality in "01459":
        yield int(year), int(tenths)


def highest(year, temperatures):
    yield year, max(temperatures)


job = amr.Job(map=reading, combiner=highest, reduce=highest)

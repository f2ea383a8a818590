"""Patents by country, from the NBER table: no header, and the country in the fifth field.

amr run examples/patents_by_country.py patents.table
"""

import amr


def country(line):
    yield line.split(";")[4], 1


job = amr.Job(map=country, reduce=amr.Sum())

"""For each word, the files that hold it.

amr run examples/inverted_index.py books/
"""

import re

import amr


def postings(line):
    path = amr.context().path
    for word in re.findall(r"\w+", line.lower()):
        yield word, path


job = amr.Job(map=postings, reduce=amr.Distinct())

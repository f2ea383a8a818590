"""One round of k-means. It has a module to itself so that no other job imports NumPy."""

import numpy as np

import amr

CENTRES = np.random.default_rng(1).random((20, 16))


def nearest(line):
    point = np.array(line.split(","), float)
    yield int(((CENTRES - point) ** 2).sum(axis=1).argmin()), (point, 1)


def add(centre, parts):
    yield centre, (sum(total for total, _ in parts), sum(count for _, count in parts))


def new_centre(centre, parts):
    for _, (total, count) in add(centre, parts):
        yield centre, (total / count).tolist()


job = amr.Job(map=nearest, combiner=add, reduce=new_centre)

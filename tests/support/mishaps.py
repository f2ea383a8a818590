"""Ways for a worker to go wrong, and a job that goes wrong at a chosen step."""

import os
import signal
import time
from collections import Counter

import amr


def spin():
    while True:
        pass


MISHAPS = {
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "exits": lambda: os._exit(0),
    "spins": spin,
    "sleeps": lambda: time.sleep(3600),
    "stopped": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "holds the GIL": lambda: sum(range(1 << 62)),
}

NUMBERS = [list(range(first, first + 300)) for first in range(0, 1800, 300)]


def key_of(number):
    """Half of the records have one key, which "spread" shares out."""
    return "hot" if number % 2 else f"k{number % 37}"


def expected_sums():
    sums = Counter()
    for numbers in NUMBERS:
        for number in numbers:
            sums[key_of(number)] += number
    return sums


def is_first(marker):
    """Return True to one caller only, in whichever process."""
    try:
        os.mkdir(marker)
    except FileExistsError:
        return False
    return True


def job_failing_once(step, mishap, marker):
    """Return a sum by key. `step` is where its first visitor calls `mishap`."""

    def visit(here):
        if here == step and is_first(marker):
            mishap()

    class Keyed(amr.Mapper):
        def setup(self):
            visit("map setup")

        def map(self, number):
            amr.counter("seen", "records").increment()
            if number == 1000:
                visit("map")
            yield key_of(number), number

        def cleanup(self):
            visit("map cleanup")

    def combine(key, values):
        visit("merge" if amr.context().task.startswith("merge") else "combine")
        yield key, sum(values)

    class Summing(amr.Reducer):
        def setup(self):
            visit("reduce setup")

        def reduce(self, key, values):
            amr.counter("seen", "groups").increment()
            yield key, sum(values)
            visit("reduce")

        def cleanup(self):
            visit("reduce cleanup")

    return amr.Job(map=Keyed(), combiner=combine, reduce=Summing())

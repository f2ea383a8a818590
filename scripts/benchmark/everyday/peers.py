"""The everyday jobs as steps for Spark, dask.bag and the pool.

They call the maps that amr calls. Where amr's job has a combiner or an aggregator, the peers fold
each value straight into a state, in place, which is their quickest way.
"""

import heapq
import json
import re
from collections import Counter

import cooccurrence
import join
import max_temperature
import pagerank
import word_count

from scripts.benchmark.cases import Case, Fold, Step
from scripts.benchmark.everyday import jobs

_SESSION_GAP_S = 1800


def _same(value):
    return value


def _added(values, value):
    values.add(value)
    return values


def _updated(total, more):
    total.update(more)
    return total


def _pushed(heap, value):
    (heapq.heappush if len(heap) < 3 else heapq.heappushpop)(heap, value)
    return heap


def _add_both(a, b):
    return a[0] + b[0], a[1] + b[1]


def _add_shares(a, b):
    return a[0] + b[0], a[1] or b[1]


def _add_sales(a, b):
    a["price"] += b["price"]
    a["sales"] += b["sales"]
    a["time"] = max(a["time"], b["time"])
    return a


def _report(key, total):
    mean = total["price"] / total["sales"]
    return [(key, {"price": mean, "sales": total["sales"], "time": total["time"]})]


def _stripe_as_pairs(word, total: Counter):
    return [((word, other), total[other]) for other in sorted(total)]


def _postings(named):
    path, line = named
    for word in re.findall(r"\w+", line.lower()):
        yield word, path


def _order_lines(line):
    return jobs.order_lines(json.loads(line))


def _by_patent(named):
    path, line = named
    return join.by_patent(("patents" if path.endswith("patents") else "citations", line))


def _click(line):
    if not line.startswith("user,"):
        user, time = line.split(",")
        yield user, int(time)


def _sessions(user, times):
    times = sorted(times)
    start = last = times[0]
    clicks = 0
    for time in times:
        if time - last > _SESSION_GAP_S:
            yield user, (start, last, clicks)
            start, clicks = time, 0
        last, clicks = time, clicks + 1
    yield user, (start, last, clicks)


def _new_rank(name, state):
    return [(name, (1 - pagerank.DAMPING + pagerank.DAMPING * state[0], state[1]))]


def _rank_alone(name, state):
    return [(name, _new_rank(name, state)[0][1][0])]


def _merging(merge, finish) -> Fold:
    """A fold whose values are states already."""
    return Fold(_same, merge, merge, finish)


_SETS = Fold(lambda value: {value}, _added, _updated, lambda key, found: [(key, sorted(found))])
_MEANS = Fold(
    lambda value: (value, 1),
    lambda state, value: (state[0] + value, state[1] + 1),
    _add_both,
    lambda key, state: [(key, state[0] / state[1])],
)
_TOP_THREE = Fold(
    lambda value: [value],
    _pushed,
    lambda a, b: heapq.nlargest(3, a + b)[::-1],
    lambda key, heap: [(key, sorted(heap, reverse=True))],
)
_STEPS = {
    "word-count": Step(word_count.words, "sum"),
    "mean-temperature": Step(max_temperature.reading, _MEANS),
    "log-regex": Step(jobs.bytes_sent, "sum"),
    "n-grams": Step(jobs.trigrams, "sum"),
    "pairs": Step(cooccurrence.each_pair, "sum"),
    "stripes": Step(cooccurrence.each_stripe, _merging(_updated, _stripe_as_pairs)),
    "inverted-index": Step(_postings, _SETS),
    "positions": Step(jobs.places, jobs.posting_list),
    "nested-json": Step(_order_lines, jobs.item_summary),
    "top": Step(jobs.purchase, _TOP_THREE),
    "distinct": Step(jobs.visitor, _SETS),
    "join": Step(_by_patent, join.joined, order_by=lambda row: row[0] != "patents"),
    "sessions": Step(_click, _sessions),
    "mutual-friends": Step(jobs.friendships, jobs.in_common),
    "sales-report": Step(jobs.sale, _merging(_add_sales, _report)),
}


def steps_of(case: Case) -> tuple[Step, ...]:
    """Return the steps with which the peers do an everyday job."""
    if case.rounds:
        # The peers chain their rounds. amr's user, as in the example, fetches the ranks each round.
        first = Step(pagerank.edge, pagerank.page)
        middle = Step(pagerank.shares, _merging(_add_shares, _new_rank))
        last = Step(pagerank.shares, _merging(_add_shares, _rank_alone))
        return first, *[middle] * (case.rounds - 1), last
    if case.name == "vectors":
        from scripts.benchmark.everyday import vectors

        means = _merging(_add_both, lambda key, state: [(key, (state[0] / state[1]).tolist())])
        return (Step(vectors.nearest, means),)
    return (_STEPS[case.name],)

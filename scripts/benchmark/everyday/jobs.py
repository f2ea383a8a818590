"""Everyday jobs, as a user of amr writes them."""

import re
from collections import defaultdict

import amr

REQUEST = re.compile(
    r'(\S+) \S+ \S+ \[([^:]+):(\d\d):\d\d:\d\d [^\]]+\] "(\w+) (\S+) [^"]*" (\d{3}) (\d+|-)'
)


def bytes_sent(line):
    if match := REQUEST.match(line):
        _, _, hour, _, url, status, size = match.groups()
        yield (int(hour), url, int(status)), 0 if size == "-" else int(size)


def visitor(line):
    fields = line.split()
    yield fields[6], fields[0]


def trigrams(line):
    words = line.lower().split()
    for at in range(len(words) - 2):
        yield " ".join(words[at : at + 3]), 1


def places(line):
    number, text = line.split(":")
    found = defaultdict(list)
    for at, word in enumerate(text.split()):
        found[word].append(at)
    for word, where in found.items():
        yield word, (int(number), where)


def posting_list(word, postings):
    yield word, sorted(postings)


def order_lines(order):
    for item in order["items"]:
        key = order["customer"]["country"], item["sku"]
        yield key, (item["quantity"], item["discount"], item["tags"])


def item_summary(key, lines):
    discounts = [discount for _, discount, _ in lines if discount is not None]
    tags = {tag for _, _, some in lines for tag in some}
    yield key, (sum(line[0] for line in lines), max(discounts, default=0), sorted(tags))


def purchase(line):
    user, item, price, _ = line.split(",")
    yield user, (int(price), item)


def friendships(line):
    person, *friends = line.split()
    for friend in friends:
        yield (min(person, friend), max(person, friend)), friends


def in_common(pair, lists):
    first, *others = lists
    if shared := set(first).intersection(*others):
        yield pair, sorted(shared)


def sale(line):
    _, item, price, time = line.split(",")
    yield (item, int(time) % 7), {"price": int(price) / 100, "time": int(time), "sales": 1}


log_regex = amr.Job(map=bytes_sent, reduce=amr.Sum())
distinct = amr.Job(map=visitor, reduce=amr.Distinct())
n_grams = amr.Job(map=trigrams, reduce=amr.Sum())
positions = amr.Job(map=places, reduce=posting_list)
nested_json = amr.Job(read=amr.jsonl, map=order_lines, reduce=item_summary)
top = amr.Job(map=purchase, reduce=amr.Top(3))
mutual_friends = amr.Job(map=friendships, reduce=in_common)
sales_report = amr.Job(
    map=sale, reduce=amr.Fields(price=amr.Mean(), sales=amr.Sum(), time=amr.Max())
)

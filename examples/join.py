"""A reduce-side join: each citation, with the country of the patent that it cites.

amr run examples/join.py patents.table citation.graph
"""

import amr


def both(paths):
    if not isinstance(paths, list) or len(paths) != 2:
        raise amr.UsageError("This job takes two inputs: the patents, then the citations.")
    return amr.union(patents=amr.text(paths[0]), citations=amr.text(paths[1]))


def by_patent(named):
    table, line = named
    fields = line.split(";")
    if table == "patents":
        yield fields[0], (table, fields[4])
    else:
        yield fields[1], (table, fields[0])


def joined(patent, rows):
    # The patent's own rows come first, so its citations need not be held in memory.
    countries = []
    for table, field in rows:
        if table == "patents":
            countries.append(field)
        else:
            for country in countries:
                yield field, (patent, country)


job = amr.Job(read=both, map=by_patent, order_by=lambda row: row[0] != "patents", reduce=joined)

"""PageRank: one job per round on a warm engine, until the ranks settle.

Each line of the input is an edge, "from to", or a comment that starts with #.

python examples/pagerank.py edges.txt
"""

import asyncio
import sys

import amr

DAMPING = 0.85


def edge(line):
    if line.strip() and not line.startswith("#"):
        source, target = line.split()
        yield source, [target]
        yield target, []


def page(name, links):
    yield name, (1.0, [target for some in links for target in some])


def shares(pair):
    name, (rank, links) = pair
    yield name, (0.0, links)
    for target in links:
        yield target, (rank / len(links), [])


def add(name, parts):
    yield name, (sum(share for share, _ in parts), [to for _, links in parts for to in links])


def new_rank(name, parts):
    for _, (received, links) in add(name, parts):
        yield name, (amr.context().params["base"] + DAMPING * received, links)


graph = amr.Job(map=edge, reduce=page)
step = amr.Job(map=shares, combiner=add, reduce=new_rank)


async def pagerank(engine, paths, tolerance=1e-4):
    """Return each page's rank. The ranks add up to 1."""
    pages = (await engine.run(graph, paths)).to_dict()
    while pages:
        # Pages with no links share their rank with all.
        stranded = sum(rank for rank, links in pages.values() if not links)
        base = 1 - DAMPING + DAMPING * stranded / len(pages)
        result = await engine.run(step, pages.items(), params={"base": base})
        change = sum(abs(rank - pages[name][0]) for name, (rank, _) in result.pairs)
        pages = result.to_dict()
        if change < tolerance * len(pages):
            break
    return {name: rank / len(pages) for name, (rank, _) in pages.items()}


async def main(paths):
    async with amr.Engine() as engine:
        ranks = await pagerank(engine, amr.text(paths))
    for name in sorted(ranks, key=ranks.get, reverse=True)[:10]:
        print(f"{name}\t{ranks[name]:.6f}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or sys.exit(__doc__)))

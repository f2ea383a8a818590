"""Patents by country, where one key has most of the records. Writes patents.html.

Give it the NBER file apat63_99.txt, or any rows with the country in column 5, divided by `,` or
`;`. Without a file it counts made-up rows, of which three quarters are from the US.
"""

import asyncio
import random
import re
import sys

import amr

WEIGHTS = {
    "US": 75,
    "DE": 6,
    "JP": 5,
    "GB": 4,
    "FR": 3,
    "CH": 2,
    "CA": 2,
    "SE": 1,
    "IT": 1,
    "NL": 1,
}


def country_of(line):
    if line.strip():
        country = re.split("[,;]", line)[4].strip('"')
        if country != "COUNTRY":
            yield country, 1


def made_up_rows(count=50_000):
    countries = random.Random(0).choices(list(WEIGHTS), list(WEIGHTS.values()), k=count)
    return [f"{number};;;;{country}" for number, country in enumerate(countries)]


async def experiment(source, repeat=3, seconds=2):
    job = amr.Job(map=country_of, reduce=amr.Sum())
    # A link that needs `seconds` for all records makes the network matter on a file of any size.
    trial = await amr.run(job, source, combine="off", compression="none")
    return await amr.compare(
        job,
        source,
        combine=["off", "node"],
        partition=["hash", "balanced", "spread"],
        mappers=8,
        reducers=8,
        split_size=max(1000, trial.counters["input_bytes"] // 8),
        compression="none",
        network=trial.counters["shuffle_wire_bytes"] / seconds,
        repeat=repeat,
    )


if __name__ == "__main__":
    table = asyncio.run(experiment(amr.text(sys.argv[1:]) if sys.argv[1:] else made_up_rows()))
    print(table)
    table.to_html("patents.html")

"""Time against bandwidth, with the combiner off, per task and per node. Writes bandwidth.html."""

import asyncio

import amr

RATES = ("5Mbit/s", "20Mbit/s", "100Mbit/s", "1Gbit/s")


async def experiment(records=500_000, rates=RATES, repeat=3):
    return await amr.compare(
        amr.Job(reduce=amr.Sum()),
        amr.zipf(records, keys=20_000),
        mappers=2,
        reducers=2,
        split_size="500kB",
        compression=["none", "zstd"],
        network=list(rates),
        combine=["off", "task", "node"],
        repeat=repeat,
    )


if __name__ == "__main__":
    table = asyncio.run(experiment())
    print(table)
    table.to_html("bandwidth.html")

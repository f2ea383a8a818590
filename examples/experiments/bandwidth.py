"""Time against bandwidth, with the combiner off, per task and per node. Writes bandwidth.html."""

import asyncio

import amr


async def experiment(records=2_000_000, repeat=3):
    return await amr.compare(
        amr.Job(reduce=amr.Sum()),
        amr.zipf(records, keys=50_000),
        mappers=2,
        reducers=2,
        split_size="1MB",
        network=["3Mbit/s", "10Mbit/s", "30Mbit/s", "100Mbit/s", "1Gbit/s"],
        combine=["off", "task", "node"],
        repeat=repeat,
    )


if __name__ == "__main__":
    table = asyncio.run(experiment())
    print(table)
    table.to_html("bandwidth.html")

"""Reducer load against the Zipf exponent, per partitioner. Writes skew.html."""

import asyncio

import amr


async def experiment(records=300_000, exponents=(0.0, 0.5, 1.0, 1.5, 2.0), repeat=3):
    return await amr.compare(
        amr.Job(reduce=amr.Sum()),
        {f"Zipf exponent {s}": amr.zipf(records, keys=20_000, exponent=s) for s in exponents},
        partition=["hash", "range", "balanced", "spread"],
        mappers=8,
        reducers=8,
        # With the combiner on, a hot key reaches its reducer as one record per mapper.
        combine="off",
        compression="none",
        network="5Mbit/s",
        split_size=records * 16 // 8,  # One split per mapper: a record stands for 16 bytes.
        repeat=repeat,
    )


if __name__ == "__main__":
    table = asyncio.run(experiment())
    print(table)
    table.to_html("skew.html")

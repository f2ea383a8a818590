"""The pytest plugin. Every pytest run imports it, so it loads the engine only when a test asks."""

from collections.abc import Iterator

import pytest

import amr


@pytest.fixture(scope="session")
def amr_engine() -> "Iterator[amr.Engine]":
    """A warm `amr.Engine` that tests share: `await amr_engine.run(...)` or `.run_sync(...)`.

    Its runs have two mappers and two reducers unless they say otherwise, on every machine.
    """
    with amr.Engine(mappers=2, reducers=2) as engine:
        yield engine

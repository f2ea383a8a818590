"""The pytest plugin. Every pytest run imports it, so it loads the engine only when a test asks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from amr.executors.processes.engine import Engine


@pytest.fixture(scope="session")
def amr_engine() -> "Iterator[Engine]":
    """A warm `amr.Engine` that tests share: `await amr_engine.run(...)` or `.run_sync(...)`.

    Its runs have two mappers and two reducers unless they say otherwise, on every machine.
    """
    from amr.executors.processes.engine import Engine

    with Engine(mappers=2, reducers=2) as engine:
        yield engine

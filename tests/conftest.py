import asyncio
from pathlib import Path

import pytest
import uvloop
from hypothesis import HealthCheck, settings

import amr

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_asyncio_loop_factories(config, item):
    return {"asyncio": asyncio.new_event_loop, "uvloop": uvloop.new_event_loop}


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public sample data is absent")
    return folder


@pytest.fixture(scope="session")
def engine():
    with amr.Engine(mappers=2) as warm:
        yield warm

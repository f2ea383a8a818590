import subprocess
import sys

import pytest

import amr
from amr.model.settings.options import Options
from amr.model.settings.units import parse_rate, parse_seconds, parse_size


@pytest.mark.parametrize(
    ("parse", "text", "number"),
    [
        (parse_size, "64MB", 64e6),
        (parse_size, "1 GiB", 2**30),
        (parse_size, "1.5kb", 1500),
        (parse_rate, "100Mbit/s", 12.5e6),
        (parse_rate, "100Mbps", 12.5e6),
        (parse_rate, "12MB/s", 12e6),
        (parse_rate, "1e6", 1e6),
        (parse_seconds, "2ms", 0.002),
    ],
)
def test_units(parse, text, number):
    assert parse(text, "x") == number


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reducer": 2}, "Did you mean 'reducers'"),
        ({"mappers": 0}, "from 1 to 1024"),
        ({"combine": True}, "off, task, node, rack, auto"),
        ({"memory": "lots"}, '"64MB"'),
        ({"network": "100M"}, '"100Mbit/s"'),
        ({"network": 0}, "above zero"),
        ({"compression": "gzip"}, "zstd:LEVEL"),
        ({"retry_on": ["OSError"]}, "exception types"),
    ],
)
def test_a_wrong_option_shows_the_fix(options, message):
    with pytest.raises(amr.UsageError, match=message):
        Options.of(options)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"reduce": amr.Sum}, r"reduce=Sum\(\)"),
        ({"reduce": sum}, r"amr.Sum\(\)"),
        ({"map": lambda key, value: []}, r"function of \(record\)"),
        ({"map": str.split, "map_batches": len}, "not both"),
        ({"reduce": amr.Sum(), "order_by": abs}, "order_by cannot"),
        ({"combiner": amr.Sum()}, "its own combiner"),
    ],
)
def test_a_wrong_job_shows_the_fix(fields, message):
    with pytest.raises(amr.UsageError, match=message):
        amr.Job(**fields)


def test_a_wrong_partitioner_shows_the_fix(engine):
    for mistake in (
        lambda: engine.run_sync(amr.Job(partition="rnage"), [], partition="hash"),
        lambda: engine.run_sync(amr.Job(), [], partition="rnage"),
        lambda: amr.Engine(partition="rnage"),
    ):
        with pytest.raises(amr.UsageError, match="Did you mean 'range'"):
            mistake()


def test_every_public_name_loads_and_has_a_docstring():
    assert [name for name in amr.__all__ if not getattr(amr, name).__doc__] == []


def test_the_driver_loads_no_heavy_library():
    script = (
        "import amr, sys; amr.run_sync(amr.Job(), [(1, 2)]);"
        "print({'numpy', 'pyarrow', 'rich', 'matplotlib', 'fsspec'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"

import inspect

import pytest

import amr


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: amr.Job(mapper=str.split), "takes no 'mapper'. Did you mean 'map'.*read.$"),
        (lambda: amr.Job(reducer=amr.Sum()), "Did you mean 'reduce'"),
        (lambda: amr.Job(str.split, amr.Sum()), r"by name, as in amr.Job\(map=\.\.\., "),
        (lambda: amr.Network(bandwidth="1Mbit/s"), "takes no 'bandwidth'.*rate"),
        (lambda: amr.Network("1Mbit/s", "2ms"), r"amr.Network\(\.\.\., latency="),
    ],
)
def test_a_wrong_call_shows_the_fix(call, words):
    with pytest.raises(amr.UsageError, match=words):
        call()


def test_the_job_and_the_source_may_be_named(engine):
    assert engine.run_sync(job=amr.Job(), source=[(1, 2)]).pairs == [(1, 2)]


def test_help_still_shows_the_fields():
    assert "map_batches" in inspect.signature(amr.Job).parameters

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import amr
from amr.testing import task_context


def long_words(line):
    for word in line.split():
        if len(word) >= amr.context().params["least"]:
            yield word, amr.context().path
        else:
            amr.counter("words", "short").increment()


def test_a_map_sees_the_params_and_the_path_and_its_counters_are_kept():
    with task_context(params={"least": 3}, path=Path("a.txt")) as task:
        assert list(long_words("an owl is up")) == [("owl", "a.txt")]
    assert task.counters == {"words": {"short": 3}}
    with pytest.raises(amr.UsageError, match="task_context"):
        amr.context()


def test_blocks_nest_and_reach_threads():
    with task_context(params={"n": 1}), ThreadPoolExecutor(1) as pool:
        with task_context():
            assert (amr.context().params, amr.context().path) == ({}, None)
        assert pool.submit(amr.context).result().params == {"n": 1}


@pytest.mark.parametrize("given", [{"params": [1]}, {"path": 3}])
def test_wrong_arguments_are_refused(given):
    with pytest.raises(amr.UsageError, match=min(given)), task_context(**given):
        pass

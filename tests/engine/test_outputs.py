"""Chains: their params, the outputs of their jobs, and errors that name the job."""

import os
import pickle

import pytest

import amr
from amr.testing import InlineEngine


@pytest.fixture(params=["processes", "inline"])
def run(request, engine):
    return (engine if request.param == "processes" else InlineEngine(mappers=2)).run_sync


def by_rest(n):
    yield n % 3, n


def doubled(pair):
    yield (pair[0], "twice"), 2 * pair[1]


def inverse(pair):
    yield pair[0], 1 / (pair[1] - amr.context().params["pole"])


SUMS = amr.Job(map=by_rest, reduce=amr.Sum())
DOUBLED = {(0, "twice"): 6, (1, "twice"): 10, (2, "twice"): 14}


def test_params_of_a_later_job_add_to_the_runs(run):
    show = amr.Job(map=lambda pair: [(0, [*pair[1], dict(amr.context().params)])])
    chain = show.then(show.then(show, params={"c": 3}), params={"b": 2, "c": 2}).then(show)
    [(_, seen)] = run(chain, [(0, [])], params={"a": 1, "b": 1})
    own = [{"b": 1}, {"b": 2, "c": 2}, {"b": 2, "c": 3}, {"b": 1}]
    assert seen == [{"a": 1, **params} for params in own]


def test_any_format_keeps_a_job_of_a_chain_and_the_next_gets_exact_pairs(run, tmp_path):
    inner = amr.Job().then(amr.Job(map=doubled))
    chain = SUMS.then(inner, output=tmp_path / "kept", reducers=1).then(amr.Job())
    result = run(chain, range(6))
    assert result.to_dict() == DOUBLED
    lines = [f'[{rest}, "twice"]\t{total}\n' for (rest, _), total in DOUBLED.items()]
    assert (tmp_path / "kept" / "part-r-00000").read_text() == "".join(lines)
    assert len(amr.Report.load(tmp_path / "kept")["stages"]) == 3
    with pytest.raises(amr.OutputError, match="already exists"):
        run(chain, range(6))
    assert run(chain, range(6), overwrite=True).to_dict() == DOUBLED


def test_the_last_job_writes_its_own_output_and_the_runs(run, tmp_path):
    chain = SUMS.then(amr.Job(), output=amr.Files(tmp_path / "own", "jsonl"), overwrite=True)
    assert dict(run(chain, range(6))) == {0: 3, 1: 5, 2: 7}
    result = run(chain, range(3), output=amr.Files(tmp_path / "runs", "parquet"))
    own = run(amr.Job(map=lambda row: [tuple(row.values())]), amr.jsonl(tmp_path / "own"))
    assert dict(result) == dict(own) == {0: 0, 1: 1, 2: 2}
    for clash in (tmp_path / "own", tmp_path / "own" / "inner", tmp_path):
        with pytest.raises(amr.UsageError, match="a place of its own"):
            run(chain, range(3), output=clash)
    assert sorted(os.listdir(tmp_path)) == ["own", "runs"]


def test_an_error_names_its_job_and_leaves_no_later_output(run, tmp_path):
    chain = SUMS.then(amr.Job(map=inverse), output=tmp_path / "kept").then(amr.Job())
    with pytest.raises(amr.TaskError, match=r"^In job 2 of 3 \(stage 1, inverse\): map failed"):
        run(chain, range(6), params={"pole": 5}, output=tmp_path / "out")
    assert os.listdir(tmp_path) == []


async def test_compare_writes_no_output_of_a_chain(engine, tmp_path):
    chain = SUMS.then(amr.Job(), output=tmp_path / "kept")
    assert len((await amr.compare(chain, range(6), reducers=[1, 2], engine=engine)).rows) == 2
    assert os.listdir(tmp_path) == []


class Unreadable(amr.Source):
    def splits(self):
        return [0]

    def read(self, split):
        raise OSError


class Unready(amr.Mapper):
    def setup(self):
        raise OSError

    def map(self, record):
        pass


def fails(*_):
    raise ValueError("at home: failed")


@pytest.mark.parametrize(
    ("parts", "phase", "place"),
    [
        ({"map": fails}, "map", "the input, record 1"),
        ({"map": lambda pair: [1]}, "map", "the input, record 1"),
        ({"map": Unready()}, "map", "setup()"),
        ({"map_batches": fails}, "map", "the input, record 1"),
        ({"partition": fails}, "partition", "key 'a: in failed'"),
        ({"order_by": fails}, "order_by", "key 'a: in failed'"),
        ({"reduce": fails}, "reduce", "key 'a: in failed'"),
        ({"reduce_batches": fails}, "reduce", "key 'a: in failed'"),
    ],
)
def test_a_task_error_tells_a_program_what_its_message_says(run, parts, phase, place):
    with pytest.raises(amr.TaskError) as caught:
        run(amr.Job(**parts), [("a: in failed", 1)], reducers=2)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.stage, error.phase, error.place) == (0, phase, place)
    assert place in str(error)


def test_reading_is_a_phase_too(run):
    with pytest.raises(amr.TaskError) as caught:
        run(amr.Job(), Unreadable())
    assert (caught.value.phase, caught.value.place) == ("read", "the input")

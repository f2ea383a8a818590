import threading

import pytest

import amr
from amr.lab.sweeps.comparison import compare
from amr.testing import InlineEngine, Kill

SUM = amr.Job(reduce=amr.Sum())
SMALL = {"mappers": 1, "reducers": 2}


@pytest.fixture
async def engine():
    async with amr.Engine(**SMALL) as engine:
        yield engine


async def test_a_grid_runs_every_combination_in_rounds():
    calls = []
    table = await compare(
        SUM,
        {"few": amr.zipf(5000, keys=10), "many": amr.zipf(5000, keys=1000)},
        combine=["off", "node"],
        network="100MB/s",
        repeat=2,
        progress=lambda *call: calls.append(call),
        **SMALL,
    )
    assert [(row["source"], row["combine"]) for row in table.rows] == [
        (source, combine) for source in ("few", "many") for combine in ("off", "node")
    ]
    assert calls == [(done, 8) for done in range(9)]
    off, node = table.rows[:2]
    assert [report["counters"]["shuffle_records"] for report in off["reports"]] == [5000, 5000]
    assert [report["counters"]["shuffle_records"] for report in node["reports"]] == [10, 10]
    assert node["wire_bytes"] < off["wire_bytes"]


async def test_every_run_gets_all_the_records_of_an_iterator(engine):
    def reused():
        pair = ["key", 0]
        for pair[1] in range(5):
            yield pair

    async def drawn():
        for number in range(5):
            yield "key", number

    table = await compare(
        amr.Job(map=lambda pair: [(pair[1], 1)], reduce=amr.Sum()),
        {"plain": reused(), "async": drawn()},
        engine=engine,
        repeat=2,
    )
    groups = [r["counters"]["reduce_input_groups"] for row in table.rows for r in row["reports"]]
    assert groups == [5] * 4


async def test_an_iterator_inside_another_input_is_repeated_too(engine):
    sources = {
        "union": amr.union(few=[0], many=amr.union(inner=iter(range(50)))),
        "splits": amr.splits([0], iter(range(50))),
    }
    job = amr.Job(map=lambda record: [("records", 1)], reduce=amr.Sum())
    table = await compare(job, sources, engine=engine, repeat=2, check=False)
    read = [r["counters"]["map_input_records"] for row in table.rows for r in row["reports"]]
    assert read == [51] * 4


async def test_a_source_that_runs_dry_is_refused(engine):
    class Once(amr.Source):
        def __init__(self):
            self.parts = iter(["key"])

        def splits(self):
            return self.parts

        def read(self, split):
            yield split, 1

    with pytest.raises(amr.InputError, match="none to a later one"):
        await compare(SUM, Once(), engine=engine, repeat=2, check=False)


async def test_settings_that_disagree_fail_unless_the_check_is_off(engine):
    job = amr.Job(map=lambda word: [(word, amr.context().params["n"])])
    grid = {"engine": engine, "params": [{"n": 1}, {"n": 2}]}
    with pytest.raises(amr.AmrError, match=r"params=\{'n': 1\}\) gave the pair \('a', 1\)"):
        await compare(job, ["a"], **grid)
    assert len((await compare(job, ["a"], check=False, **grid)).rows) == 2


async def test_jobs_may_differ_and_a_failure_names_its_setting(engine):
    jobs = {"sum": SUM, "count": amr.Job(reduce=amr.Count()), "bad": amr.Job(map=lambda r: 1 / 0)}
    with pytest.raises(amr.TaskError, match="The setting was: job=bad"):
        await compare(jobs, [("a", 5)], engine=engine)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"combine": ["off", "nod"]}, "Did you mean 'node'"),
        ({"combin": ["off"]}, "no option 'combin'"),
        ({"network": []}, "network is empty"),
        ({"repeat": 0}, "repeat=0"),
        ({"output": "out"}, "keeps no output"),
        ({"mappers": range(1, 1000), "reducers": range(1000)}, "Vary less"),
    ],
)
async def test_a_wrong_grid_is_refused_before_any_run(arguments, words):
    with pytest.raises(amr.UsageError, match=words):
        await compare(SUM, [], progress=pytest.fail, **arguments)


async def test_a_tuple_is_varied_and_every_setting_is_checked_before_any_run(engine):
    runs = []
    with pytest.raises(amr.UsageError, match=r"(?s)needs an aggregator.*partition=spread"):
        await amr.compare(
            amr.Job(),
            [(1, 2)],
            partition=("hash", "spread"),
            retry_on=(OSError, EOFError),
            engine=engine,
            progress=lambda *done: runs.append(done),
        )
    assert runs == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"network": [None, amr.Network(1e6, links={"reducer-5": 1})]}, "links names reducer-5"),
        ({"faults": [[], [Kill("reducer-5")]]}, "can never fire"),
        ({"source": {"good": [], "gone": "no-such-file"}}, "(?s)does not exist.*source=gone"),
        ({"source": {"good": [], "gone": amr.union(a=amr.csv("no-such"))}}, "does not exist"),
        ({"params": [{}, {"lock": threading.Lock()}]}, "cannot be sent"),
        ({"backups": [False, True]}, "needs the virtual clock"),
        ({"network": {}}, "network is empty"),
        ({"network": [None, 1e6], "engine": InlineEngine()}, "cannot honour"),
    ],
)
async def test_a_later_settings_mistake_is_found_before_any_run(engine, arguments, words):
    with pytest.raises(amr.AmrError, match=words):
        await compare(SUM, **{"source": [], "engine": engine} | arguments, progress=pytest.fail)


async def test_a_failure_keeps_the_finished_rows():
    job = amr.Job(map=lambda n: [(n, n // amr.context().params["by"])])
    params = {"one": {"by": 1}, "zero": {"by": 0}, "two": {"by": 2}}
    with pytest.raises(amr.TaskError, match="params=zero") as caught:
        await compare(job, [4], params=params, engine=InlineEngine())
    assert [row["params"] for row in caught.value.table.rows] == ["one"]
    assert str(caught.value.table) in caught.value.__notes__[-1]


async def test_params_that_hold_dicts_are_not_labels():
    job = amr.Job(map=lambda n: [(n, amr.context().params["prices"]["tea"])])
    params = {"prices": {"tea": 1}, "names": {7: "Ann"}}
    assert (await compare(job, [4], params=params, engine=InlineEngine())).varied == []


async def test_labels_on_the_virtual_clock(engine):
    table = await compare(
        SUM,
        amr.zipf(20_000, keys=50),
        cluster=[amr.Cluster(2, cores=2)],
        costs=[amr.Costs(map_record="2us")],
        network={"slow": "10kB/s", "fast": "10GB/s"},
        combine={"without": "off", "with": "node"},
        compression="none",
        engine=engine,
    )
    labels = ["2 hosts of 2 cores", "map_record 2us", "slow", "without"]
    assert table.cells()[1][:4] == labels
    assert [(run["rate_bytes_per_s"], run["hosts"]) for run in table.runs[1:3]] == [
        (1e4, 2),
        (1e10, 2),
    ]
    assert "Try combine=with" in table.summary
    assert "times as fast at 80 kbit/s" in table.summary


async def test_values_that_read_the_same_are_numbered():
    partitions = [lambda key, reducers: 0, lambda key, reducers: reducers - 1]
    table = await compare(SUM, [(1, 1)], partition=partitions, engine=InlineEngine())
    assert [row["partition"] for row in table.rows] == ["#1 <lambda>", "#2 <lambda>"]


@pytest.mark.parametrize(("value_bytes", "is_advised"), [(0, True), (500, False)])
async def test_zstd_is_advised_only_where_it_helps(engine, value_bytes, is_advised):
    source = amr.zipf(2000, keys=10**6, exponent=0, value_bytes=value_bytes)
    options = {"network": "1kB/s", "compression": "none", "clock": "virtual"}
    summary = (await engine.run(amr.Job(), source, **options)).report.summary
    assert "The network is the bottleneck" in summary
    assert ("zstd" in summary) == is_advised


async def test_an_engine_whose_defaults_have_a_cluster():
    async with amr.Engine(cluster=amr.Cluster(2), combine="rack", partition="spread") as engine:
        table = await compare(SUM, [(1, 1)], backups=[False, True], engine=engine)
    assert [run["hosts"] for run in table.runs] == [2, 2]

"""Each example against a plain-Python answer."""

import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from statistics import mean

import pytest

import amr
from tests.support import command
from tests.support.examples import EXAMPLES, example

RNG = random.Random(0)
TEXTS = {
    name: [" ".join(RNG.choices(words, range(1, 8), k=RNG.randrange(7))) for _ in range(80)]
    for name, words in (("one.txt", "abcdefg"), ("two.txt", "jihgfed"))
}
LINES = [line for lines in TEXTS.values() for line in lines]
COUNTS = Counter(" ".join(LINES).split())
READINGS = [
    (
        RNG.choice([1949, 1950]),
        RNG.choice([9999, *RNG.sample(range(-300, 300), 5)]),
        RNG.choice("1112"),
    )
    for _ in range(200)
]
GOOD = {
    year: [t for y, t, quality in READINGS if (y, quality) == (year, "1") and t != 9999]
    for year in (1949, 1950)
}
PATENTS = {str(n): RNG.choice(["US", "DE", "JP"]) for n in range(40)}
CITATIONS = [(str(RNG.randrange(100, 110)), str(RNG.randrange(50))) for _ in range(100)]


@pytest.fixture(scope="module")
def engine():
    with amr.Engine(mappers=2, reducers=3) as engine:
        yield engine


@pytest.fixture
def run(engine):
    return lambda name, source, **options: engine.run_sync(
        example(name), source, **{"split_size": 2000} | options
    )


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("books").mkdir()
    for name, lines in {
        **{f"books/{name}": lines for name, lines in TEXTS.items()},
        "weather": [f"{'0' * 15}{y}{'0' * 68}{t:+05}{quality}" for y, t, quality in READINGS],
        "patents": [f"{n};1975;0;1974;{country};;" for n, country in PATENTS.items()],
        "citations": map(";".join, CITATIONS),
    }.items():
        Path(name).write_text("\n".join(lines))


def test_word_count_with_and_without_a_combiner(run):
    combined, plain = run("word_count", "books"), run("word_count:plain", "books")
    assert combined.to_dict() == plain.to_dict() == COUNTS
    assert combined.counters["shuffle_records"] < plain.counters["shuffle_records"]


@pytest.mark.parametrize(
    ("name", "function"),
    [("max_temperature", max), ("mean_temperature", mean), ("mean_temperature:short", mean)],
)
def test_temperatures(run, name, function):
    assert run(name, "weather").to_dict() == {year: function(t) for year, t in GOOD.items()}


def test_patents_by_country(run):
    assert run("patents_by_country", "patents").to_dict() == Counter(PATENTS.values())


def test_top_words(run):
    def top(counts):
        return sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))[:3]

    assert run("top_words:exact", "books", params={"top": "3"}).pairs == top(COUNTS)
    kept = (Counter(" ".join(lines).split()).most_common(3) for lines in TEXTS.values())
    rough = sum((Counter(dict(pairs)) for pairs in kept), Counter())
    assert run("top_words:approximate", "books", params={"top": "3"}).pairs == top(rough)


def test_record_quality(run):
    result = run("record_quality", [Path("weather"), Path("patents")])
    assert result.to_dict() == {year: len(good) for year, good in GOOD.items()}
    kinds = Counter(
        "MISSING" if t == 9999 else "GOOD" if q == "1" else "SUSPECT" for _, t, q in READINGS
    )
    assert result.report["user_counters"] == {
        "Records": {**kinds, "MALFORMED": len(PATENTS)},
        "quality code": Counter(quality for *_, quality in READINGS),
    }


def test_inverted_index(run):
    assert run("inverted_index", "books").to_dict() == {
        word: {f"books/{name}" for name, lines in TEXTS.items() if word in " ".join(lines)}
        for word in COUNTS
    }


def test_sessions(run):
    Path("clicks.csv").write_text("User,Time\nann,100\nbob,7\nann,9\nann,20\nann,30\nann,105\n")
    assert sorted(run("sessions", "clicks.csv", params={"gap": "10"}, split_size=10).pairs) == [
        ("ann", (9, 9, 1)),
        ("ann", (20, 30, 2)),
        ("ann", (100, 105, 2)),
        ("bob", (7, 7, 1)),
    ]


def test_join_through_the_command_line():
    done = command.amr("run", EXAMPLES / "join.py", "patents", "citations")
    expected = [f'{a}\t["{b}", "{PATENTS[b]}"]' for a, b in CITATIONS if b in PATENTS]
    assert sorted(done.stdout.splitlines()) == sorted(expected)


@pytest.mark.parametrize("name", ["pairs", "stripes"])
def test_cooccurrence(run, name):
    expected = Counter(
        (a, b)
        for line in LINES
        for i, a in enumerate(line.split())
        for j, b in enumerate(line.split())
        if 0 < abs(i - j) <= 2
    )
    assert run(f"cooccurrence:{name}", "books").to_dict() == expected


def test_pagerank_as_a_script():
    links = {"a": "bc", "b": "cd", "c": "a", "d": "", "e": "a"}
    Path("edges").write_text("# a graph\n" + "".join(f"{a} {b}\n" for a in links for b in links[a]))
    ranks = dict.fromkeys(links, 0.2)
    for _ in range(100):
        ranks = {
            page: 0.03
            + 0.85
            * sum(ranks[a] / len(to or links) for a, to in links.items() if page in (to or links))
            for page in links
        }
    out = subprocess.check_output([sys.executable, EXAMPLES / "pagerank.py", "edges"], text=True)
    found = {page: float(rank) for page, rank in map(str.split, out.splitlines())}
    assert found == pytest.approx(ranks, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("word_count", "books"),
        ("mean_temperature", "weather"),
        ("top_words:exact", "books"),
        ("cooccurrence:stripes", "books"),
    ],
)
def test_the_examples_with_combiners_pass_the_check(name, source):
    assert amr.testing.check_job(example(name), source).settings > 1


def test_the_known_answers(run, shared_data):
    assert run("max_temperature", shared_data / "weather").to_dict() == {1901: 317, 1902: 244}
    table = shared_data / "patents" / "patents.table"
    patents = run("patents_by_country", table, split_size=None).to_dict()
    assert (len(patents), patents["US"], patents["DE"], patents["JP"]) == (38, 4829, 377, 323)

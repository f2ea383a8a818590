from datetime import date
from decimal import Decimal

import pytest

import amr

COPY = amr.Job()


@pytest.mark.parametrize(
    ("format", "pairs"),
    [
        ("jsonl", [("a", {"n": [1, 2.5, None]}), (None, True), (2**70, "x")]),
        ("parquet", [(date(2024, 1, 1), [Decimal("1.5")]), (date(2024, 1, 2), [])]),
        ("parquet", []),
    ],
)
def test_a_written_result_is_an_input(engine, tmp_path, monkeypatch, format, pairs):
    monkeypatch.chdir(tmp_path)
    written = engine.run_sync(COPY, pairs, output=amr.Files("out", format, "zst"), reducers=3)
    monkeypatch.chdir(tmp_path.parent)
    assert engine.run_sync(COPY, written, reducers=1).pairs == pairs
    assert engine.run_sync(COPY, written, partition="range", reducers=2).pairs == pairs


@pytest.mark.parametrize(
    ("format", "value", "words"),
    [
        ("text", 1, "text keeps no types"),
        ("csv", 1, "csv keeps no types"),
        ("jsonl", {"a": [(1, 2)]}, "jsonl keeps no tuple"),
        ("parquet", {1}, "parquet keeps no set"),
    ],
)
def test_pairs_that_would_come_back_changed_are_refused(engine, tmp_path, format, value, words):
    written = engine.run_sync(COPY, [("a", value)], output=amr.Files(tmp_path / "out", format))
    with pytest.raises(amr.UsageError, match=f"{words}.*job.then"):
        engine.run_sync(COPY, written)


def test_a_result_never_stands_for_another_runs_output(engine, tmp_path):
    files = amr.Files(tmp_path / "out", "jsonl")
    first = engine.run_sync(COPY, [("a", 1)], output=files)
    with pytest.raises(amr.OutputError, match="holds the input"):
        engine.run_sync(COPY, first, output=files, overwrite=True)
    engine.run_sync(COPY, [("b", 2)], output=files, overwrite=True)
    with pytest.raises(amr.InputError, match="has been replaced"):
        engine.run_sync(COPY, first)

import asyncio
import io

import pytest
from rich.console import Console

import amr
from amr.lab import demo, demo_text
from amr.model.errors import InputError


@pytest.fixture(autouse=True)
def small(monkeypatch):
    monkeypatch.setattr(demo, "_CLUSTER", amr.Cluster(4))
    monkeypatch.setattr(demo, "_READINGS", 200_000)
    monkeypatch.setattr(demo_text, "_MOST_BYTES", 100_000)


def run_demo(path, html=None):
    console = Console(file=io.StringIO(), width=100)
    return *asyncio.run(demo.demo([path], html, console)).values(), console.file.getvalue()


def test_the_demo_shows_both_lessons(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"the the w{n % 50}\n" for n in range(12_000)))
    highest, counts, printed = run_demo(tmp_path / "a.txt", tmp_path / "demo.html")

    off, auto = highest.rows
    assert off["wire_bytes"] > 5 * auto["wire_bytes"] and off["imbalance"] > auto["imbalance"]
    plain, combined, compressed, _ = (row["wire_bytes"] for row in counts.rows)
    assert plain > 5 * combined and plain > 5 * compressed
    assert "host" not in {row["bottleneck"] for row in highest.rows + counts.rows}
    assert "the first 100 kB of the given files" in printed
    assert "Word count: compression" in (tmp_path / "demo.html").read_text("utf-8")


def test_a_text_of_one_word_sends_next_to_nothing(tmp_path):
    (tmp_path / "a.txt").write_text("word")
    _, counts, _ = run_demo(tmp_path / "a.txt")
    assert max(row["wire_bytes"] for row in counts.rows) < 200


def test_files_without_words_are_refused(tmp_path):
    (tmp_path / "a.txt").write_text(" \n")
    with pytest.raises(InputError, match="no words"):
        run_demo(tmp_path / "a.txt")

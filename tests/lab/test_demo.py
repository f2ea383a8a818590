import asyncio
import io

import pytest
from rich.console import Console

from amr.lab import demo, demo_text
from amr.model.errors import InputError


def test_the_demo_tells_its_story_about_given_files(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "_SLOW_SHUFFLE_S", 0.05)
    monkeypatch.setattr(demo_text, "_MOST_BYTES", 100_000)
    (tmp_path / "a.txt").write_text("".join(f"[bold] [bold] w{n % 50}\n" for n in range(9000)))
    console = Console(file=io.StringIO(), width=100)
    bandwidth, skew = asyncio.run(
        demo.demo([tmp_path / "a.txt"], tmp_path / "demo.html", console)
    ).values()

    plain, combined, packed, _ = (row["wire_bytes"] for row in bandwidth.rows[:4])
    assert plain > 5 * combined and plain > packed
    assert skew.rows[2]["imbalance"] < 1.2 < 2.6 < skew.rows[0]["imbalance"]
    printed = console.file.getvalue()
    assert "the first 100 kB of the given files" in printed
    assert '"[bold]" is 67% of the words' in printed
    assert "Skew: three partitioners" in (tmp_path / "demo.html").read_text("utf-8")


def test_files_without_words_are_refused(tmp_path):
    (tmp_path / "a.txt").write_text(" \n")
    with pytest.raises(InputError, match="no words"):
        asyncio.run(demo.demo([tmp_path / "a.txt"]))

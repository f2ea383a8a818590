"""The text that the demo counts: the start of some files, or made-up words."""

import random
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from amr.formats.text.source import text
from amr.model.errors import InputError
from amr.model.settings.units import format_size
from amr.report.saving import FilePath

_WORDS, _VOCABULARY, _EXPONENT = 2_000_000, 20_000, 1.4
_MOST_BYTES = 16_000_000


def write_text(paths: Sequence[FilePath], path: Path) -> str:
    """Write a few megabytes of text to `path`, and say where the text is from."""
    origin = "the given files" if paths else f"{_WORDS:,} made-up words"
    lines, size_bytes = [], 0
    for line in _given_lines(paths) if paths else _made_up_lines():
        lines.append(line[: _MOST_BYTES - size_bytes])
        size_bytes += len(line) + 1
        if size_bytes >= _MOST_BYTES:
            origin = f"the first {format_size(_MOST_BYTES)} of {origin}"
            break
    if not any(map(str.strip, lines)):
        raise InputError("The files hold no words. Give files of text, or none for made-up text.")
    path.write_text("\n".join(lines), "utf-8")
    return origin


def _given_lines(paths: Sequence[FilePath]) -> Iterator[str]:
    source = text(paths)
    for split in source.plan(None, 1):
        for chunk in source.chunks(split):
            yield from chunk.records


def _made_up_lines() -> Iterator[str]:
    rng = random.Random(0)
    syllables = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
    vocabulary = ["".join(rng.choices(syllables, k=3)) for _ in range(_VOCABULARY)]
    weights = list(accumulate(rank**-_EXPONENT for rank in range(1, _VOCABULARY + 1)))
    for _ in range(_WORDS // 10):
        yield " ".join(rng.choices(vocabulary, cum_weights=weights, k=10))

"""Seeded input files, made once and kept in a folder."""

import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from string import ascii_letters, ascii_lowercase, digits
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from scripts.benchmark.cases import FEW_FILES, Data
from scripts.benchmark.everyday import inputs

_SEED = 2004
_WORDS_PER_LINE = 12
# Latin with accents, Cyrillic and Chinese: two and three bytes a letter in UTF-8.
_FOREIGN = "".join(map(chr, [*range(0xE0, 0xE8), *range(0x430, 0x43C), *range(0x4E00, 0x4E06)]))


def ensure(data: Data, scale: float, root: Path) -> Path:
    """Return the folder that holds `data` at this scale, making it if need be."""
    if data.scales:
        data = data._replace(
            rows=max(100, round(data.rows * scale)),
            keys=data.keys and max(100, round(data.keys * scale)),
            files=max(min(data.files, 2 * FEW_FILES), round(data.files * min(scale, 1))),
        )
    folder = root / f"{data.kind}-{data.rows}-{data.keys}-{data.files}-{data.format}"
    if not folder.exists():
        draft = folder.with_name(f"{folder.name}.draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        _make(data, draft)
        draft.rename(folder)
    return folder


def _make(data: Data, folder: Path) -> None:
    rng = np.random.default_rng(_SEED)
    if data.kind == "shop":
        users = {
            "user": _named("u", np.arange(data.keys)),
            "region": rng.integers(0, 50, data.keys),
        }
        _write(pa.table(users), folder / "users.txt")
        _write(_sales(rng, data), folder / "sales.txt")
        return
    if data.kind == "patents":
        _write_lines(inputs.patents(rng, data), folder / "patents")
        _write_lines(inputs.citations(rng, data), folder / "citations")
        return
    if data.kind not in _MAKERS:
        _write_lines(getattr(inputs, data.kind)(rng, data), folder / f"00000.{data.format}")
        return
    table = _MAKERS[data.kind](rng, data)
    cuts = np.linspace(0, len(table), data.files + 1).astype(int)
    for index in range(data.files):
        _write(table[cuts[index] : cuts[index + 1]], folder / f"{index:05}.{data.format}")


def _write_lines(lines: Iterable[str], path: Path) -> None:
    with path.open("w") as file:
        file.writelines(f"{line}\n" for line in lines)


def _write(table: Any, path: Path) -> None:
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path, row_group_size=100_000)
        return
    with pa.output_stream(path) as stream:
        if path.suffix == ".jsonl":
            line = '{{"user": "{}", "item": "{}", "price": {}, "time": {}}}\n'
            stream.write("".join(map(line.format, *table.to_pydict().values())).encode())
            return
        if path.suffix == ".csv":
            stream.write(f"{','.join(table.column_names)}\n".encode())
        options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
        pyarrow.csv.write_csv(table, stream, options)


def _named(prefix: str, numbers: Any) -> Any:
    return pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), "")


def _strings(rng: np.random.Generator, lengths: Any, alphabet: str) -> Any:
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    letters = np.frombuffer(alphabet.encode(), np.uint8)
    text = letters[rng.integers(0, len(letters), offsets[-1], np.uint8)]
    return pa.LargeStringArray.from_buffers(len(lengths), pa.py_buffer(offsets), pa.py_buffer(text))


def _words(rng: np.random.Generator, data: Data) -> Any:
    """Lines of words with Zipf frequencies (exponent 1). As in prose, rare words are longer."""
    ranks = np.arange(1, 2 * data.keys + 1)
    lengths = 2 + rng.poisson(0.5 * np.log(ranks))
    vocabulary = pc.unique(_strings(rng, lengths, ascii_lowercase))[: data.keys]
    if data.kind == "foreign":
        letters = str.maketrans(ascii_lowercase, _FOREIGN)
        foreign = [word.translate(letters) for word in vocabulary.to_pylist()]
        vocabulary = pa.array(foreign, vocabulary.type)
    weights = 1 / ranks[: len(vocabulary)]
    count = data.rows * _WORDS_PER_LINE
    drawn = vocabulary.take(rng.choice(len(vocabulary), count, p=weights / weights.sum()))
    lines = pa.LargeListArray.from_arrays(np.arange(0, count + 1, _WORDS_PER_LINE), drawn)
    return pa.table({"line": pc.binary_join(lines, pa.scalar(" ", vocabulary.type))})


def _documents(rng: np.random.Generator, data: Data) -> Any:
    """Numbered lines of words."""
    numbers = _named("", np.arange(data.rows))
    lines = _words(rng, data)["line"].cast(pa.string())
    return pa.table({"line": pc.binary_join_element_wise(numbers, lines, ":")})


def _readings(rng: np.random.Generator, data: Data) -> Any:
    values = rng.integers(0, 100_000, data.rows)
    keys = _named("k", rng.integers(0, data.keys, data.rows))
    return pa.table({"key": keys, "value": values / 100 if data.kind == "floats" else values})


def _lines(rng: np.random.Generator, data: Data) -> Any:
    """Random lines of 100 bytes, the line end included."""
    return pa.table({"line": _strings(rng, np.full(data.rows, 99), ascii_letters + digits)})


def _sales(rng: np.random.Generator, data: Data) -> Any:
    return pa.table(
        {
            "user": _named("u", rng.integers(0, data.keys, data.rows)),
            "item": _named("item", rng.integers(0, 1000, data.rows)),
            "price": rng.integers(1, 1000, data.rows),
            "time": rng.permutation(data.rows),
        }
    )


_MAKERS: dict[str, Callable[[np.random.Generator, Data], Any]] = {
    "words": _words,
    "foreign": _words,
    "documents": _documents,
    "floats": _readings,
    "integers": _readings,
    "lines": _lines,
    "sales": _sales,
}

"""Whether two engines wrote the same pairs."""

import io
import math
import re
from dataclasses import dataclass
from pathlib import Path

import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

from scripts.benchmark.cases import Case

# Engines spell tuples and CSV rows differently; the generated data holds none of these marks.
_COMMA_TO_TAB = bytes.maketrans(b",", b"\t")
_MARKS = b"()[]{}'\" \r"
_FLOAT = re.compile(rb"-?\d+\.\d+(?:e-\d+)?")


@dataclass(frozen=True)
class Answer:
    """An output in brief. Its digest rests on `hash`, so it holds within one process."""

    lines: int
    digest: int
    floats: tuple[float, ...] = ()

    def agrees_with(self, other: "Answer") -> bool:
        """Whether both are the same, float rounding aside."""
        return (self.lines, self.digest) == (other.lines, other.digest) and all(
            map(math.isclose, self.floats, other.floats)
        )


def answer_in(folder: Path, case: Case) -> Answer:
    """Sum up the part files in a folder. Only for a sort does their order count."""
    parts = [path for path in sorted(folder.glob("part*")) if path.stat().st_size]
    lines = [line for part in parts for line in _lines(part, case.output)]
    if case.workload == "sort":
        return Answer(len(lines), hash(tuple(lines)))
    if case.rounded:
        text = b"\n".join(sorted(lines))
        floats = tuple(map(float, _FLOAT.findall(text)))
        return Answer(len(lines), hash(_FLOAT.sub(b"", text)), floats)
    return Answer(len(lines), sum(map(hash, lines)))


def _lines(part: Path, format: str) -> list[bytes]:
    if format in ("jsonl", "parquet"):
        read = pyarrow.json.read_json if format == "jsonl" else pyarrow.parquet.read_table
        text = io.BytesIO()
        pyarrow.csv.write_csv(read(part), text)
        content = text.getvalue()
    else:
        content = part.read_bytes()
    return content.translate(_COMMA_TO_TAB, _MARKS).removeprefix(b"key\tvalue\n").splitlines()

"""Print the CPU time that listing and reading 10,000 small local files takes, best of nine."""

import tempfile
import time
from pathlib import Path

import amr


def seconds(paths):
    started_s = time.process_time()
    source = amr.text(paths)
    splits = source.splits()
    listed_s = time.process_time()
    assert sum(len(list(source.read(split))) for split in splits) == 500_000
    return time.process_time() - started_s, listed_s - started_s


with tempfile.TemporaryDirectory() as folder:
    names = [f"{folder}/{number % 20}/{number}.txt" for number in range(10_000)]
    for path in map(Path, names):
        path.parent.mkdir(exist_ok=True)
        path.write_text("a b c\n" * 50)
    for way, paths in {"folder": folder, "glob": f"{folder}/*/*.txt", "list": names}.items():
        total_s, listing_s = min(seconds(paths) for _ in range(9))
        print(f"{way:6} {total_s:.3f} s, of which listing {listing_s:.3f} s")

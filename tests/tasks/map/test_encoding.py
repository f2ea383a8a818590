import random
from collections import defaultdict

import pytest

import amr

VALUES = {"one": 1, "none": None, "float": 0.5, "text": "t", "pair": (1, "a"), "list": [2]}


def tagged(line):
    key, kind = line.split()[:2]
    yield (int(key) if key.isdigit() else key), VALUES[kind]


def gather(key, values):
    yield key, list(values)


def write(folder, files):
    for number, lines in enumerate(files):
        (folder / f"{number:03}.txt").write_text("".join(f"{line}\n" for line in lines))


@pytest.mark.parametrize("seed", range(5))
def test_small_and_large_files_keep_their_values_in_order(tmp_path, amr_engine, seed):
    rng, files = random.Random(seed), []
    for _ in range(120):
        kinds, padding = rng.sample(list(VALUES), rng.choice([1, 1, 2])), rng.random() < 0.1
        files.append(
            [
                f"{rng.choice('ab12')} {rng.choice(kinds)} {'x' * 70_000 * padding}"
                for _ in range(rng.randrange(5))
            ]
        )
    write(tmp_path, files)
    expected = defaultdict(list)
    for key, value in (pair for lines in files for line in lines for pair in tagged(line)):
        expected[key].append(value)

    result = amr_engine.run_sync(amr.Job(map=tagged, reduce=gather), tmp_path, mappers=1)

    assert {k: repr(v) for k, v in result.pairs} == {k: repr(v) for k, v in expected.items()}
    assert result.counters["map_output_records"] == sum(map(len, files))


def test_a_bad_key_names_its_file_among_many(tmp_path, amr_engine):
    write(tmp_path, [["bad" if number == 37 else "good"] for number in range(80)])
    job = amr.Job(map=lambda line: [([] if line == "bad" else line, 1)], reduce=amr.Sum())
    with pytest.raises(amr.TaskError, match=r"037\.txt, line 1 .* map emitted the key \[\]"):
        amr_engine.run_sync(job, tmp_path)

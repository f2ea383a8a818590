import os
import runpy
import signal
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import amr

EXAMPLE = str(Path(__file__).parents[2] / "examples" / "sqlite_store.py")
ORDERS = [(n * n, f"customer-{n % 700}", n) for n in range(3000)]


@pytest.fixture
def store():
    return SimpleNamespace(**runpy.run_path(EXAMPLE, run_name="example"))


@pytest.fixture
def shop(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as db, db:
        db.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, customer, cents)")
        db.executemany("INSERT INTO orders VALUES (?, ?, ?)", ORDERS)
    return tmp_path / "shop.db"


def totals(shop):
    with closing(sqlite3.connect(shop)) as db:
        return db.execute("SELECT * FROM totals ORDER BY key").fetchall()


def expected():
    sums = Counter()
    for _, customer, cents in ORDERS:
        sums[customer] += cents
    return sorted(sums.items())


def test_the_example_runs(capsys):
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert capsys.readouterr().out == "[('ann', 375), ('bob', 400)]\n"


def test_a_worker_killed_after_writing_counts_once(store, shop):
    class Dying(store.SqliteTable):
        def write(self, part, attempt, pairs):
            receipt = super().write(part, attempt, pairs)
            if (part, attempt) == ("part-r-00001", 1):
                os.kill(os.getpid(), signal.SIGKILL)
            return receipt

    source = store.SqliteRows(shop, "orders", 1000)
    assert len(source.splits()) == 3
    result = amr.run_sync(store.job, source, output=Dying(shop, "totals"), reducers=2)
    assert result.counters["failed_attempts"] == 1
    assert totals(shop) == expected()
    assert os.listdir(shop.parent) == ["shop.db"]


def test_an_existing_table_is_refused_and_survives_a_failed_run(store, shop):
    source, sink = store.SqliteRows(shop, "orders"), store.SqliteTable(shop, "totals")
    amr.run_sync(store.job, source, output=sink)
    with pytest.raises(amr.OutputError, match="already exists"):
        amr.run_sync(store.job, source, output=sink)
    with pytest.raises(amr.TaskError, match="absent"):
        amr.run_sync(amr.Job(map=lambda row: row["absent"]), source, output=sink, overwrite=True)
    assert totals(shop) == expected()
    assert os.listdir(shop.parent) == ["shop.db"]

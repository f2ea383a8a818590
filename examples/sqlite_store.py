"""Total orders by customer from one SQLite table into another, with a custom Source and Sink."""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import amr


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class SqliteRows(amr.Source):
    """The rows of a table as dicts, one map task for each range of rowids."""

    def __init__(self, path, table, rows_per_split=100_000):
        self.uri = f"{Path(path).resolve().as_uri()}?mode=ro"
        self.table = quoted(table)
        self.rows_per_split = rows_per_split

    def splits(self):
        # Ranges are cut by count, so gaps between rowids make no empty splits.
        query = f"""
            SELECT min(id), max(id)
            FROM (SELECT rowid AS id, row_number() OVER (ORDER BY rowid) - 1 AS n FROM {self.table})
            GROUP BY n / ? ORDER BY 1
        """
        with closing(sqlite3.connect(self.uri, uri=True)) as db:
            return db.execute(query, [self.rows_per_split]).fetchall()

    def read(self, split):
        query = f"SELECT * FROM {self.table} WHERE rowid BETWEEN ? AND ? ORDER BY rowid"
        with closing(sqlite3.connect(self.uri, uri=True)) as db:
            db.row_factory = sqlite3.Row
            yield from map(dict, db.execute(query, split))


class SqliteTable(amr.Sink):
    """A table of (key, value) that appears in one transaction.

    Each attempt fills a database of its own, so what a killed worker wrote is never read.
    """

    def __init__(self, path, table):
        self.path = Path(path).resolve()
        self.table = table

    def prepare(self, overwrite):
        with closing(sqlite3.connect(self.path)) as db:
            exists = db.execute("SELECT 1 FROM pragma_table_info(?)", [self.table]).fetchone()
        if exists and not overwrite:
            raise amr.OutputError(f"The table {self.table} already exists in {self.path}.")
        self.overwrite = overwrite
        self.staging = Path(tempfile.mkdtemp(prefix=".staging-", dir=self.path.parent))

    def write(self, part, attempt, pairs):
        staged = self.staging / f"{part}-{attempt}.db"
        with closing(sqlite3.connect(staged)) as db, db:
            db.execute("CREATE TABLE pairs (key, value)")
            db.executemany("INSERT INTO pairs VALUES (?, ?)", pairs)
        return staged

    def commit(self, receipts):
        table = quoted(self.table)
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            if self.overwrite:
                db.execute(f"DROP TABLE IF EXISTS {table}")
            db.execute(f"CREATE TABLE {table} (key, value)")
            for staged in receipts:
                with closing(sqlite3.connect(staged)) as part:
                    pairs = part.execute("SELECT key, value FROM pairs")
                    db.executemany(f"INSERT INTO {table} VALUES (?, ?)", pairs)
        self.abort()

    def abort(self):
        shutil.rmtree(self.staging, ignore_errors=True)

    def leftovers(self):
        return [self.staging]


def spending(order):
    yield order["customer"], order["cents"]


job = amr.Job(map=spending, reduce=amr.Sum())


def main():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "shop.db"
        with closing(sqlite3.connect(path)) as db:
            with db:
                db.execute("CREATE TABLE orders (customer, cents)")
                orders = [("ann", 250), ("bob", 400), ("ann", 125)]
                db.executemany("INSERT INTO orders VALUES (?, ?)", orders)
            amr.run_sync(job, SqliteRows(path, "orders"), output=SqliteTable(path, "totals"))
            print(db.execute("SELECT * FROM totals ORDER BY key").fetchall())


if __name__ == "__main__":
    main()

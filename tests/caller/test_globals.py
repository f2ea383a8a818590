"""A job sees the globals, class attributes and code that its caller sees."""

import datetime
import functools
import importlib
import json
import math
import os
import sqlite3
import string
import threading
import time
from pathlib import Path
from unittest import mock

import pytest

import amr
from amr.testing import InlineEngine
from tests.support.caller import answer

SETTINGS = """
    import argparse, contextlib, contextvars, ctypes, dataclasses, enum, functools, threading

    LIMIT = 1
    TABLE = {"a": 1}
    MISSING = object()
    LOCK = threading.Lock()
    MIXED = {"lock": threading.Lock(), "limit": 1, "gone": 1}
    ARGS = None
    LIBC = ctypes.CDLL(None)
    TENANT = contextvars.ContextVar("tenant", default=1)
    STEPS = [lambda: LIMIT]

    class Config:
        limit = 1
        def __init__(self):
            self.lock, self.size = threading.RLock(), 1
        @classmethod
        def of_class(cls):
            return cls.limit
        @property
        def doubled(self):
            return 2 * LIMIT

    class Child(Config):
        pass

    class Proxy:
        def __init__(self):
            self._values = {"limit": 1}
        def __getattr__(self, name):
            try:
                return self._values[name]
            except KeyError:
                raise AttributeError(name)

    class Colour(enum.Enum):
        RED = 1
        def shade(self):
            return LIMIT

    @dataclasses.dataclass(frozen=True, slots=True)
    class Row:
        value: object = MISSING
        tags: list = dataclasses.field(default_factory=list)

    class Template:
        def __new__(cls, text):
            return super().__new__(cls)

    CONFIG, PROXY, TEMPLATE = Config(), Proxy(), Template("a")
    TEMPLATE.limit = 1

    def locked(function):
        lock = threading.Lock()
        @functools.wraps(function)
        def wrapper():
            with lock:
                return function()
        return wrapper

    def plain():
        with LOCK:
            return LIMIT

    @locked
    def decorated():
        return LIMIT

    @functools.lru_cache
    def cached(given=MISSING):
        return LIMIT, given is MISSING

    @functools.cache
    def config():
        return {"limit": 1}

    @functools.cache
    def the_lock():
        return threading.Lock()

    @contextlib.contextmanager
    def managed():
        yield LIMIT

    @functools.singledispatch
    def dispatched(item):
        return None

    @dispatched.register
    def _(item: int):
        return LIMIT

    def entered():
        with managed() as limit:
            return limit

    def by_name():
        return globals()["LIM" + "it".upper()]

    def sentinels(given=MISSING):
        return given is MISSING, Row().value is MISSING, Row().tags
"""

READERS = {
    "attribute": lambda m: m.LIMIT,
    "function": lambda m: m.plain(),
    "decorated": lambda m: m.decorated(),
    "cached": lambda m: m.cached(),
    "cached result": lambda m: (m.config()["limit"], m.the_lock().locked()),
    "context manager": lambda m: m.entered(),
    "dispatched": lambda m: m.dispatched(0),
    "lambda in a list": lambda m: m.STEPS[0](),
    "globals()": lambda m: m.by_name(),
    "getattr": lambda m: getattr(m, "table".upper()),
    "class attribute": lambda m: m.Child.of_class(),
    "property": lambda m: m.Config().doubled,
    "enum": lambda m: m.Colour.RED.shade(),
    "instance with a lock": lambda m: m.CONFIG.size,
    "dict with a lock": lambda m: (m.MIXED["limit"], sorted(m.MIXED)),
    "proxy": lambda m: m.PROXY.limit,
    "C library": lambda m: m.LIBC.abs(-m.LIMIT),
    "instance that pickle cannot make": lambda m: m.TEMPLATE.limit,
    "namespace": lambda m: m.ARGS.limit,
    "context variable": lambda m: m.TENANT.get(),
    "sentinels": lambda m: m.sentinels(),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_setting_changed_at_run_time_reaches_the_job(any_engine, module, reader):
    m = module(SETTINGS)
    m.LIMIT = m.TABLE["b"] = m.Config.limit = m.CONFIG.size = m.PROXY._values["limit"] = 5
    m.MIXED["limit"], m.ARGS = 5, m.argparse.Namespace(limit=5)
    del m.MIXED["gone"]
    m.TENANT.set(5)
    m.TEMPLATE.limit = 5
    m.config()["limit"] = 5
    m.the_lock()
    read = functools.partial(READERS[reader], m)
    assert answer(any_engine, read) == read()


def test_an_import_inside_a_function_and_a_module_in_params(any_engine, module):
    settings = module("LIMIT = [1]", "late_settings")
    user = module("def read():\n    from late_settings import LIMIT\n    return LIMIT")
    settings.LIMIT = [5]
    assert answer(any_engine, user.read) == [5]
    params = {"settings": settings}
    assert answer(any_engine, lambda: amr.context().params["settings"].LIMIT, params=params) == [5]


def test_a_flag_stays_with_its_table_and_with_its_connection(any_engine, module):
    m = module("""
        import sqlite3
        loaded, table, opened, connection, pool = False, {}, False, None, {}

        def read():
            global loaded
            if not loaded:
                table["a"], loaded = 1, True
            return table["a"], query(), pooled()

        def query():
            global opened, connection
            if not opened:
                opened, connection = True, sqlite3.connect(":memory:", check_same_thread=False)
            return connection.execute("select 2").fetchone()[0]

        def pooled():
            if "db" not in pool:
                pool["db"] = sqlite3.connect(":memory:", check_same_thread=False)
            return pool["db"].execute("select 3").fetchone()[0]
    """)
    assert m.read() == answer(any_engine, m.read) == (1, 2, 3)


def test_patches_are_seen_and_do_not_outlive_their_run(any_engine, module, monkeypatch):
    m = module("""
        import json, math, os, string, time
        from pathlib import Path

        def rate():
            return 1

        class Client:
            def get(self):
                return "real"

        def read():
            return (
                rate(), Client().get(), os.getlogin.__name__, string.digits, math.floor(1.5),
                json.detect_encoding(b"1"), Path("x").owner.__name__, hex(1),
            )
    """)
    before, real = m.read(), m.rate
    with monkeypatch.context() as patch:
        patch.setattr(m, "rate", functools.wraps(real)(lambda: real() + 1))
        patch.setattr(m.Client, "get", lambda self: "fake")
        patch.setattr(os, "getlogin", lambda: "me")
        patch.setattr(string, "digits", "01")
        patch.setattr(math, "floor", math.ceil)
        patch.setattr(json, "detect_encoding", lambda item: "ascii")
        patch.setattr(Path, "owner", lambda self: "me")
        patch.setattr(m, "hex", bin, raising=False)
        expected = m.read()
        assert all(new != old for new, old in zip(expected, before, strict=True))
        assert answer(any_engine, m.read) == expected
    assert answer(any_engine, m.read) == before


def test_a_patch_may_build_on_what_it_replaces(any_engine, monkeypatch):
    class Frozen(datetime.date):
        @classmethod
        def today(cls):
            return cls(2000, 1, 1)

    real = math.gamma
    monkeypatch.setattr(datetime, "date", Frozen)
    monkeypatch.setattr(math, "gamma", lambda x: real(x) + 1)
    assert answer(any_engine, lambda: (datetime.date.today().year, math.gamma(1))) == (2000, 2)


def test_a_mock_is_refused_by_name_and_works_inline(engine, module):
    m = module("""
        import time

        def fetch():
            return 1

        def swallowing():
            try:
                return fetch()
            except Exception:
                return 0

        def wait():
            return time.ctime()
    """)
    for options in ({}, {"autospec": True}):
        with mock.patch.object(m, "fetch", return_value=7, **options) as fetch:
            with pytest.raises(amr.UsageError, match=rf"{m.__name__}\.fetch is a mock.*Inline"):
                answer(engine, m.swallowing)
            assert answer(InlineEngine(), m.swallowing) == 7
            assert fetch.call_count == 1
    with mock.patch.object(time, "ctime", return_value="now"):
        with pytest.raises(amr.UsageError, match=r"time\.ctime is a mock.*InlineEngine"):
            answer(engine, m.wait)
        assert answer(InlineEngine(), m.wait) == "now"
    held = mock.Mock(name="held", return_value=7)
    with pytest.raises(amr.UsageError, match=r"held.*is a mock.*InlineEngine"):
        answer(engine, held)
    assert answer(InlineEngine(), held) == 7


def test_what_cannot_travel_is_refused_unless_the_import_makes_it(engine, module, tmp_path):
    m = module(f"""
        import sqlite3
        import amr

        LOCK = None
        DB = sqlite3.connect({str(tmp_path / "real.db")!r}, check_same_thread=False)
        WORDS = open(__file__)

        def lock():
            return LOCK is None or LOCK.locked()

        def query():
            return DB.execute("select 1").fetchone(), WORDS.name

        class Keeping(amr.Sink):
            def write(self, part, attempt, pairs):
                return list(pairs)

            def commit(self, receipts):
                with LOCK:
                    self.kept = receipts
    """)
    with m.WORDS:
        assert answer(engine, m.query) == ((1,), m.__file__)
        m.DB.close()
        m.LOCK, m.DB = threading.Lock(), sqlite3.connect(":memory:")
        for name, function in (("LOCK", m.lock), ("DB", m.query)):
            with pytest.raises(amr.UsageError, match=rf"{m.__name__}\.{name} cannot be sent"):
                answer(engine, function)
    m.DB.close()
    sink = m.Keeping()
    engine.run_sync(amr.Job(), [(1, 2)], output=sink, reducers=1)
    assert sink.kept == [[(1, 2)]]


CLIENTS = """
import queue, sqlite3, threading
import urllib3

DB = sqlite3.connect(":memory:", check_same_thread=False)
DB.execute("create table t as select 1 x")
HTTP = urllib3.PoolManager(headers={"token": "old"})
STOP, TODO = threading.Event(), queue.Queue()

def db(): return DB.execute("select sum(x) from t").fetchone()[0]
def http(): return HTTP.headers["token"]
def stop(): return STOP.is_set()
def todo(): return TODO.qsize()
"""


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("db", lambda m: m.DB.executescript("insert into t values (5)")),
        ("db", lambda m: m.DB.executescript("drop table t; create table t as select 2 x")),
        ("http", lambda m: m.HTTP.headers.update(token="new")),
        ("http", lambda m: setattr(m, "HTTP", m.urllib3.PoolManager(headers={"token": "new"}))),
        ("stop", lambda m: m.STOP.set()),
        ("todo", lambda m: m.TODO.put(1)),
    ],
)
def test_a_change_inside_what_cannot_travel_is_refused(engine, module, name, change):
    pytest.importorskip("urllib3")
    m = module(CLIENTS)
    function = getattr(m, name)
    assert answer(engine, function) == function()
    change(m)
    with pytest.raises(amr.UsageError, match=rf"\.{name.upper()} cannot be sent"):
        answer(engine, function)
    m.DB.close()


HIDDEN = """
import sqlite3, threading
import duckdb, jinja2

class State(threading.local):
    def __init__(self):
        self.tenant = "old"

LOCAL, STATE = threading.local(), State()
LOCAL.limits = {"rows": 1}
STATE.unit = "m"
DUCK = duckdb.connect()
DUCK.execute('create table "my t" as select 1 x')
ENV = jinja2.Environment(loader=jinja2.DictLoader({"page": "{{ site.name | upper }} {{ year }}"}))
ENV.globals["site"] = {"name": "old"}
PAGE = ENV.get_template("page")

def local(): return getattr(LOCAL, "tenant", "none").upper(), LOCAL.limits["rows"]
def state(): return STATE.tenant.upper(), STATE.unit
def duck(): return DUCK.execute('select sum(x) from "my t"').fetchall()
def env(): return ENV.get_template("page").render()
def page(): return PAGE.render()

def lazy():
    if not getattr(LOCAL, "is_open", False):
        LOCAL.is_open, LOCAL.db = True, sqlite3.connect(":memory:")
    return LOCAL.db.execute("select 1").fetchall()
"""


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("local", lambda m: setattr(m.LOCAL, "tenant", "new")),
        ("local", lambda m: m.LOCAL.limits.update(rows=5)),
        ("state", lambda m: setattr(m.STATE, "tenant", "new")),
        ("duck", lambda m: m.DUCK.execute('insert into "my t" values (5)')),
        ("duck", lambda m: m.DUCK.execute('update "my t" set x = 5')),
        ("duck", lambda m: m.DUCK.execute("create view v as select 1")),
        ("env", lambda m: m.ENV.globals.update(year=2024)),
        ("env", lambda m: m.ENV.globals["site"].update(name="new")),
        ("env", lambda m: m.ENV.filters.update(upper=lambda text: text)),
        ("page", lambda m: m.ENV.globals.update(year=2024)),
    ],
)
def test_a_change_to_hidden_state_is_refused_and_mere_use_is_not(engine, module, name, change):
    pytest.importorskip("duckdb")
    m = module(HIDDEN)
    function = getattr(m, name)
    assert function() == answer(engine, function)
    change(m)
    with pytest.raises(amr.UsageError, match=rf"\.{name.upper()}(\.\w+)? cannot be sent"):
        answer(engine, function)


def test_a_run_leaves_a_threads_connection_and_a_pending_result_alone(engine, module):
    pytest.importorskip("duckdb")
    m = module(HIDDEN)
    assert m.lazy() == answer(engine, m.lazy)
    m.LOCAL.db.close()
    m.DUCK.execute("select 7")
    assert answer(engine, m.duck) == [(1,)]
    assert m.DUCK.fetchall() == [(7,)]


def test_a_console_may_differ_with_the_terminal(engine, module):
    m = module("""
        import os, rich.console
        CONSOLE = rich.console.Console(width=os.getpid())
        def talk(): return CONSOLE.print(end="")
    """)
    assert answer(engine, m.talk) is None


VERSION = """
import amr
from dataclasses import dataclass

FACTOR = {0}

@dataclass
class Row:
    {1}: int = 0

def {2}():
    return {0}

class Scale(amr.Mapper):
    def map(self, number):
        yield number, (FACTOR, {2}(), {0})
"""


def test_a_module_edited_after_its_import_runs_as_the_caller_has_it(any_engine, module):
    m = module(VERSION.format(1, "a", "helper"))
    added = "    def cleanup(self):\n        yield 9, 9\n"
    Path(m.__file__).write_text(VERSION.format(22, "a", "renamed") + added)
    assert any_engine.run_sync(amr.Job(map=m.Scale()), [0]).pairs == [(0, (1, 1, 1))]
    importlib.reload(m)
    result = any_engine.run_sync(amr.Job(map=m.Scale()), [0], reducers=1)
    assert result.pairs == [(0, (22, 22, 22)), (9, 9)]


def test_a_class_whose_fields_were_edited_is_refused(engine, module):
    m = module(VERSION.format(1, "a", "helper"))
    Path(m.__file__).write_text(VERSION.format(1, "other", "helper"))
    with pytest.raises(amr.UsageError, match=r"Row is not what a worker gets.*reload"):
        answer(engine, lambda: m.Row())


def test_a_lambda_needs_no_import_of_its_module(engine, module):
    m = module("LIMIT = 1\nread = [lambda: LIMIT]")
    Path(m.__file__).write_text("raise SystemExit")
    m.LIMIT = 5
    assert answer(engine, m.read[0]) == 5


PER_THREAD = """
import threading

class State(threading.local):
    def __init__(self):
        self.calls, self.cache = 0, {}

STATE, BARE = State(), threading.local()

def counted():
    STATE.calls += 1
    return STATE.cache.setdefault("a", "A")

def cached():
    cache = vars(BARE).setdefault("cache", {})
    cache["a"] = "A"
    return cache["a"]
"""


@pytest.mark.parametrize("name", ["counted", "cached"])
def test_a_threads_cache_that_the_caller_has_used_is_no_obstacle(engine, module, name):
    function = getattr(module(PER_THREAD), name)
    assert function() == answer(engine, function) == "A"

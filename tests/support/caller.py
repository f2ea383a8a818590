"""Settings of the caller's that a job must see on every engine."""

import csv
import decimal
import locale
import os
import sys
import time
import warnings
from contextlib import chdir
from unittest import mock

import numpy as np

import amr


def answer(engine, function, **options):
    """Return what a function returns in a map task."""
    job = amr.Job(map=lambda _: [(0, function())])
    return engine.run_sync(job, [0], reducers=0, **options).pairs[0][1]


def _setting(get, put, value):
    def change(undo):
        undo.callback(put, get())
        put(value)

    return change


def _zone(undo):
    undo.callback(time.tzset)
    undo.enter_context(mock.patch.dict(os.environ, TZ="XYZ-7"))
    time.tzset()


def _raises(function):
    def read():
        try:
            function()
        except (Warning, ArithmeticError, ValueError) as error:
            return type(error).__name__

    return read


def _warn():
    with warnings.catch_warnings(record=True):
        warnings.warn("careful", UserWarning, stacklevel=1)


def _divide():
    with warnings.catch_warnings(action="ignore"):
        np.ones(1) / 0


def _entering(make):
    return lambda undo: undo.enter_context(make())


SETTINGS = {
    "rounding": (
        _entering(lambda: decimal.localcontext(rounding=decimal.ROUND_HALF_UP)),
        lambda: round(decimal.Decimal("0.125"), 2),
    ),
    "warnings": (_entering(lambda: warnings.catch_warnings(action="error")), _raises(_warn)),
    "errstate": (_entering(lambda: np.errstate(divide="raise")), _raises(_divide)),
    "printoptions": (
        _entering(lambda: np.printoptions(precision=2)),
        lambda: str(np.array([1 / 3])),
    ),
    "recursion": (
        _setting(sys.getrecursionlimit, sys.setrecursionlimit, 5432),
        lambda: sys.getrecursionlimit() == 5432,
    ),
    "digits": (
        _setting(sys.get_int_max_str_digits, sys.set_int_max_str_digits, 0),
        _raises(lambda: int("1" * 5000)),
    ),
    "csv": (
        _setting(csv.field_size_limit, csv.field_size_limit, 12345),
        lambda: csv.field_size_limit() == 12345,
    ),
    "locale": (
        _setting(
            lambda: locale.setlocale(locale.LC_TIME),
            lambda name: locale.setlocale(locale.LC_TIME, name),
            "C.UTF-8" if sys.platform == "linux" else "en_US.UTF-8",
        ),
        lambda: locale.setlocale(locale.LC_TIME),
    ),
    "environment": (
        _entering(lambda: mock.patch.dict(os.environ, AMR_MODE="dry", LANG="xx")),
        lambda: (os.getenv("AMR_MODE"), os.environ.get("LANG") == "xx"),
    ),
    "time zone": (_zone, lambda: time.localtime(0).tm_hour),
    "folder": (_entering(lambda: chdir("/")), lambda: os.getcwd()),
    "arguments": (_entering(lambda: mock.patch("sys.argv", ["a", "b"])), lambda: sys.argv[1:]),
}

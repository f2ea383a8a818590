"""What becomes of an exception in user code: `TaskError`, `retry_on` and `skip_bad_records`."""

import asyncio
import os
import sys
import threading

import pytest

import amr

PACKAGE = os.path.dirname(amr.__file__)


@pytest.fixture
def numbers(tmp_path):
    (tmp_path / "a.txt").write_text("1\n2\nthree\n4\n")
    (tmp_path / "b.txt").write_text("5\n" * 300 + "six\n")
    return tmp_path


def parse(line):
    return int(line)


def parsed(line):
    yield "lines", 1
    yield "total", parse(line)


TOTALS = amr.Job(map=parsed, reduce=amr.Sum())


def test_a_map_error_has_the_place_and_only_the_users_frames(engine, numbers):
    with pytest.raises(amr.TaskError) as caught:
        engine.run_sync(TOTALS, numbers / "b.txt", split_size=100)
    message = str(caught.value)
    assert message.startswith(f"map failed at {numbers}/b.txt, line 301: ValueError: invalid")
    assert message.index("in parsed") < message.index("return int(line)")
    assert f'File "{__file__}"' in message
    assert PACKAGE not in message


@pytest.mark.parametrize(("field", "phase"), [("reduce", "reduce"), ("combiner", "combine")])
def test_a_reduce_error_has_the_key(engine, field, phase):
    def inverse(key, values):
        yield key, 1 / key[1]

    job = amr.Job(**{"reduce": lambda key, values: [(key, 0)], field: inverse})
    pairs = [(("x", number), 1) for number in (2, 1, 0)] * 2
    with pytest.raises(amr.TaskError, match=rf"^{phase} failed at key \('x', 0\): Zero") as caught:
        engine.run_sync(job, pairs, combine="task")
    assert "in inverse" in str(caught.value)
    assert PACKAGE not in str(caught.value)


def test_an_exception_that_cannot_be_unpickled_keeps_its_type_message_and_traceback(engine):
    class AwkwardError(Exception):
        def __init__(self, code, lock):
            super().__init__(f"code {code}")
            self.lock = lock

    def awkward(_):
        raise AwkwardError(7, threading.Lock())

    with pytest.raises(amr.TaskError, match=r"(?s)AwkwardError: code 7.*in awkward"):
        engine.run_sync(amr.Job(map=awkward), [1])


@pytest.mark.parametrize("kind", [SystemExit, KeyboardInterrupt, asyncio.CancelledError])
def test_what_is_no_exception_still_fails_the_task(engine, kind):
    def raising(_):
        raise kind

    with pytest.raises(amr.TaskError, match=kind.__name__):
        engine.run_sync(amr.Job(map=raising), [1])


def flaky(until_attempt, error=ConnectionResetError):
    def call(key, *_):
        amr.counter("calls", amr.context().task.partition("-")[0]).increment()
        if amr.context().attempt < until_attempt:
            raise error("try later")
        yield key, 1

    return call


@pytest.mark.parametrize("partition", ["hash", "range"])
def test_a_listed_exception_is_retried_and_only_the_last_attempt_counts(engine, partition):
    job = amr.Job(map=flaky(3), reduce=flaky(2))
    result = engine.run_sync(job, [1], retry_on=ConnectionError, partition=partition)
    assert result.pairs == [(1, 1)]
    assert result.report["user_counters"] == {"calls": {"map": 1, "reduce": 1}}
    assert result.counters["failed_attempts"] == 3


def test_retries_end_with_the_users_error(engine):
    with pytest.raises(amr.TaskError, match=r"(?s)try later.*map-0 used up max_attempts=2"):
        engine.run_sync(amr.Job(map=flaky(3)), [1], retry_on=(OSError,), max_attempts=2)


def test_an_exception_that_is_not_listed_is_not_retried(engine):
    with pytest.raises(amr.TaskError, match="KeyError"):
        engine.run_sync(amr.Job(map=flaky(2, KeyError)), [1], retry_on=OSError)


def test_an_exception_that_is_retried_is_no_bad_record(engine):
    result = engine.run_sync(amr.Job(map=flaky(2)), [1], retry_on=OSError, skip_bad_records=5)
    assert (result.pairs, result.counters["skipped_records"]) == ([(1, 1)], 0)


def test_bad_records_are_counted_and_listed_once_whatever_is_retried(engine, numbers):
    faults = [amr.testing.Kill("mapper-0", "map")]
    options = {"split_size": 100, "faults": faults, "partition": "balanced"}
    result = engine.run_sync(TOTALS, numbers, skip_bad_records=2, **options)
    assert result.to_dict() == {"lines": 303, "total": 1507}
    assert result.counters["skipped_records"] == 2
    skipped = sorted(result.report["skipped"], key=lambda record: record["place"])
    places = [record["place"] for record in skipped]
    assert places == [f"{numbers}/a.txt, line 3", f"{numbers}/b.txt, line 301"]
    assert "ValueError" in skipped[0]["error"] and "'three'" in skipped[0]["error"]


@pytest.mark.parametrize("mappers", [1, 2])
def test_the_limit_on_bad_records_is_for_the_whole_run(engine, numbers, mappers):
    with pytest.raises(amr.TaskError, match=r"(?s)More than skip_bad_records=1.*txt, line"):
        engine.run_sync(TOTALS, numbers, skip_bad_records=1, mappers=mappers)


async def test_a_source_that_raises_ends_the_run(engine):
    def breaking(then):
        yield 1, 1
        then()

    async def cancelled():
        yield 1, 1
        raise asyncio.CancelledError

    with pytest.raises(amr.InputError, match="ZeroDivisionError"):
        await engine.run(amr.Job(), breaking(lambda: 1 / 0))
    with pytest.raises(amr.AmrError, match="SystemExit"):
        await engine.run(amr.Job(), breaking(sys.exit))
    with pytest.raises(amr.InputError, match="cancelled"):
        await engine.run(amr.Job(), cancelled())

"""What a task logs, warns of and prints goes where the caller's own does."""

import asyncio
import io
import logging
import os
import signal
import threading
import time
import warnings
from contextlib import redirect_stdout

import pytest

import amr
from amr.caller.feedback.relay import calls_in, replay
from tests.support.caller import answer

log = logging.getLogger("shop.orders")


def test_records_reach_caplog_whole_and_by_level(any_engine, caplog):
    def talking():
        log.debug("hidden")
        log.info("order %d", 7, extra={"items": [1, 2], "lock": threading.Lock()})
        try:
            raise KeyError("sku")
        except KeyError:
            log.exception("lost")

    caplog.set_level(logging.INFO, "shop")
    answer(any_engine, talking)
    first, second = caplog.records
    assert (first.name, first.message, first.funcName) == ("shop.orders", "order 7", "talking")
    assert first.items == [1, 2]
    assert second.levelname == "ERROR"
    assert "KeyError: 'sku'" in caplog.text


def test_a_handler_made_at_import_gets_each_record_once(any_engine, module, tmp_path, caplog):
    m = module(f"""
        import logging
        log = logging.getLogger(__name__)
        log.addHandler(logging.FileHandler({str(tmp_path / "log")!r}))
        log.propagate = False

        def talk():
            log.warning("kept")
            log.warning("secret")
    """)
    m.log.addFilter(lambda record: record.msg != "secret")
    answer(any_engine, m.talk)
    m.log.handlers.pop().close()
    assert (tmp_path / "log").read_text() == "kept\n"
    assert caplog.records == []


def test_the_last_words_of_a_task_that_fails_or_is_killed_arrive(engine, caplog):
    def dying():
        log.warning("attempt %d", amr.context().attempt)
        if amr.context().attempt == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        raise ValueError

    with pytest.raises(amr.TaskError):
        answer(engine, dying)
    assert caplog.messages == ["attempt 1", "attempt 2"]


async def test_records_arrive_while_the_task_runs(engine, caplog):
    def waiting(_):
        log.warning("waiting")
        time.sleep(600)

    async with engine.start(amr.Job(map=waiting), [0]):
        while not caplog.records:
            await asyncio.sleep(0.01)
    assert caplog.messages == ["waiting"]


class Stale(UserWarning):
    pass


def test_warnings_and_printed_text_follow_the_caller(any_engine):
    def noisy():
        warnings.warn("old price", Stale, stacklevel=1)
        print("é", end="")

    with pytest.warns(Stale, match="old price"), redirect_stdout(io.StringIO()) as printed:
        answer(any_engine, noisy)
    assert printed.getvalue() == "é"


def test_half_a_line_from_a_killed_worker_spoils_no_other(engine, caplog, tmp_path):
    def copying():
        log.warning("whole")
        return calls_in(amr.model.context.current_scope().stage.scratch)

    line = answer(engine, copying)
    caplog.clear()
    replay([*(line[:size] for size in range(len(line) - 6)), line])
    assert caplog.messages == ["whole"]

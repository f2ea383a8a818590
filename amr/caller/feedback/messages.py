"""Takes a task's log records, warnings and printed text to where the caller sends its own.

A worker copies the levels of the caller's loggers, so it drops the same records. In place of each
logger's handlers it has one that sends the record through `relay` to the real ones.
"""

import io
import logging
import pickle
import sys
import warnings
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from typing import TYPE_CHECKING, NamedTuple

from amr.caller.feedback.relay import in_caller
from amr.model.copies import ATOMS

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_STREAMS = {"stdout": (1, redirect_stdout), "stderr": (2, redirect_stderr)}
_NEVER = sys.maxsize


class _Logger(NamedTuple):
    level: int = logging.NOTSET
    propagate: bool = True
    disabled: bool = False
    handled_from: int | None = None
    """The lowest level that one of its handlers takes, if it has any."""


class Messages(NamedTuple):
    """How the caller has set up `logging`, and which standard streams it has replaced."""

    loggers: dict[str, _Logger]
    disabled_to: int
    redirected: list[str]

    @classmethod
    def here(cls) -> "Messages":
        """Return this process's."""
        known = {"root": logging.root, **logging.root.manager.loggerDict}
        loggers = {
            name: _Logger(one.level, one.propagate, one.disabled, _handled_from(one))
            for name, one in known.items()
            if isinstance(one, logging.Logger)
        }
        redirected = [n for n in _STREAMS if getattr(sys, n) is not getattr(sys, f"__{n}__")]
        return cls(loggers, logging.root.manager.disable, redirected)

    def before_imports(self, undo: ExitStack) -> None:
        """Keep a module's own call of `basicConfig` from emptying the caller's log file."""
        if self.loggers["root"].handled_from is not None:
            undo.callback(setattr, logging.root, "handlers", logging.root.handlers)
            logging.root.handlers = [logging.NullHandler()]

    def adopt(self, undo: ExitStack) -> None:
        """Set up this worker's loggers as the caller's, with a relay in place of their handlers."""
        undo.callback(logging.disable, logging.root.manager.disable)
        for name, wanted in self.loggers.items():
            if wanted != _Logger() or name in logging.root.manager.loggerDict:
                logger = logging.getLogger(name)
                undo.callback(vars(logger).update, dict(vars(logger)))
                logger.level, logger.propagate, logger.disabled, handled_from = wanted
                logger.handlers = [] if handled_from is None else [_Relay(name, handled_from)]
                logger.filters = []
        logging.disable(self.disabled_to)  # This also makes loggers forget their old levels.
        undo.callback(setattr, warnings, "showwarning", warnings.showwarning)
        warnings.showwarning = _relay_warning
        for name in self.redirected:
            stream = io.TextIOWrapper(_Printed(name), "utf-8", "replace", line_buffering=True)
            undo.enter_context(_STREAMS[name][1](stream))


def flush_printed() -> None:
    """Pass on a last line that has no end."""
    for name in _STREAMS:
        if isinstance(getattr(stream := getattr(sys, name), "buffer", None), _Printed):
            stream.flush()


def _handled_from(logger: logging.Logger) -> int | None:
    levels = (_NEVER if type(one) is logging.NullHandler else one.level for one in logger.handlers)
    return min(levels, default=None)


class _Relay(logging.Handler):
    def __init__(self, logger: str, level: int) -> None:
        super().__init__(level)
        self._logger = logger

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fields = vars(record) | {"args": (), "exc_info": None}
            if record.args or not isinstance(record.msg, dict):  # A dict is for a JSON formatter.
                fields["msg"] = record.getMessage()
            if record.exc_info:
                fields["exc_text"] = logging.Formatter().formatException(record.exc_info)
            fields = {n: v if type(v) in ATOMS else _Extra(v) for n, v in fields.items()}
            in_caller(_handle, self._logger, fields)
        except Exception:
            self.handleError(record)


class _Extra:
    """A field of a record. It unpickles as its value, or failing that as the value's text."""

    def __init__(self, value: object) -> None:
        self._pickled, self._text = b"", str(value)
        with suppress(Exception):
            self._pickled = pickle.dumps(value)

    def __reduce__(self) -> tuple[object, ...]:
        return _loaded, (self._pickled, self._text)


def _loaded(pickled: bytes, text: str) -> object:
    try:
        return pickle.loads(pickled)
    except Exception:
        return text


def _handle(logger: str, fields: dict[str, object]) -> None:
    record = logging.makeLogRecord(fields)
    if logging.getLogger(record.name).filter(record):
        for handler in logging.getLogger(logger).handlers:
            if record.levelno >= handler.level:
                handler.handle(record)


def _relay_warning(
    message: Warning | str,
    category: type[Warning],
    filename: str,
    lineno: int,
    file: object = None,
    line: str | None = None,
) -> None:
    in_caller(_show_warning, _Extra(message), filename, lineno)


def _show_warning(message: object, filename: str, lineno: int) -> None:
    warning = message if isinstance(message, Warning) else UserWarning(message)
    warnings.showwarning(warning, type(warning), filename, lineno)


class _Printed(io.RawIOBase):
    def __init__(self, name: str) -> None:
        self.name = name

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return _STREAMS[self.name][0]

    def write(self, data: "ReadableBuffer") -> int:
        in_caller(_print, self.name, written := bytes(data))
        return len(written)


def _print(name: str, data: bytes) -> None:
    if (stream := getattr(sys, name)) is not None:
        stream.write(data.decode(errors="replace"))

"""Runs a user's command once, in a folder of its own, and explains how it failed."""

import errno
import os
import shutil
import signal
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory

from amr.model.context import Scope, current_scope
from amr.model.errors import TaskError, UsageError
from amr.streaming.process.environment import SIDE_FILES, task_environment
from amr.streaming.process.pipes import Pipes, ScriptFailed
from amr.streaming.process.reporter import Reporter
from amr.streaming.process.shipping import with_named_files, words_of
from amr.streaming.properties import Properties

_MOST_UNREAD_BYTES = 192 << 10
"""Hadoop does not notice this much unread input, because its write buffer and the pipe hold it."""
_SHELL_WORDS = {"|", "||", "&&", ";", "<", ">", ">>"}


def task_scope() -> Scope:
    """Return the scope of the task that is running a script."""
    scope = current_scope()
    if scope is None or scope.stage is None:
        raise UsageError("A streaming job's scripts run only inside a task: use amr.run.")
    return scope


class Script:
    """The command of a mapper, combiner or reducer, which is its `role`."""

    def __init__(
        self,
        role: str,
        command: str,
        properties: Properties,
        cmdenv: Mapping[str, str],
        links: Mapping[str, str],
    ) -> None:
        if not (words := words_of(command)):
            raise UsageError(f"The {role} is empty. Give a command, such as: cat.")
        self._name = f"The {role} `{command}`"
        self._words, self._links = with_named_files(words, links)
        self._properties = properties
        self._cmdenv = dict(cmdenv)
        self._prefix = os.fsencode(properties.text("stream.stderr.reporter.prefix", "reporter:"))
        self._must_succeed = properties.flag("stream.non.zero.exit.is.failure", True)
        self._must_read = role != "mapper" or bool(
            properties.number("stream.minRecWrittenToEnableSkip_", 1)
        )

    def run(self, feed: Iterator[memoryview], counts: bool = True) -> Iterator[bytes]:
        """Pipe bytes through the command, and yield what it prints in blocks of whole lines."""
        scope = task_scope()
        reporter = Reporter(scope.context.task, self._prefix, counts)
        with (
            TemporaryDirectory(
                prefix="script-", dir=scope.stage.scratch, ignore_cleanup_errors=True
            ) as home,
            closing(Pipes(feed, reporter.read)) as pipes,
        ):
            try:
                pipes.start(partial(self._launch, scope, Path(home).absolute()))
                yield from pipes.output(scope.stage.options.timeout_s)
                reporter.close()
                self._check(pipes, Path(home))
            except ScriptFailed as error:
                place = f" ({scope.context.path})" if scope.context.path else ""
                stderr = f"\n{reporter.summary()}" if hasattr(pipes, "process") else ""
                raise TaskError(
                    f"{self._name} in {scope.context.task}{place} {error}.{stderr}"
                ) from error

    def _launch(
        self, scope: Scope, home: Path, stdin: int, stdout: int, stderr: int
    ) -> Popen[bytes]:
        work = home / "work"
        for folder in (work, home / "tmp", home / SIDE_FILES):
            folder.mkdir()
        for name, path in self._links.items():
            (work / name).symlink_to(path)
        environment = task_environment(self._properties, self._cmdenv, scope, home)
        program = _program(self._words[0], work, environment)

        def start(words: list[str]) -> Popen[bytes]:
            return Popen(
                words, stdin=stdin, stdout=stdout, stderr=stderr, cwd=work, env=environment
            )

        try:
            return start([program, *self._words[1:]])
        except OSError as error:
            if error.errno == errno.ENOEXEC:  # With no #! line, Java too hands it to the shell.
                return start(["/bin/sh", program, *self._words[1:]])
            raise ScriptFailed(f"cannot start: {_why_not(program, error)}") from None

    def _check(self, pipes: Pipes, home: Path) -> None:
        status = pipes.process.returncode
        if status and self._must_succeed:
            ending = f"exited with status {status}"
            if status < 0:
                ending = f"was killed by signal {-status} ({signal.strsignal(-status)})"
            if _SHELL_WORDS.intersection(self._words):
                ending += ". Commands get no shell: for pipes and redirects, use sh -c '...'"
            raise ScriptFailed(ending)
        if (unread := pipes.unread_bytes()) > _MOST_UNREAD_BYTES and self._must_read:
            raise ScriptFailed(
                f"stopped reading with {unread:,} bytes of its input left. Let it read to the end, "
                "as in sh -c 'head; cat >/dev/null'. A mapper may stop early with "
                "-D stream.minRecWrittenToEnableSkip_=0"
            )
        if side_files := os.listdir(home / SIDE_FILES):
            raise ScriptFailed(
                f"wrote {min(side_files)} in mapreduce_task_output_dir, and side files are not "
                "supported. Print the data, or write it to an absolute path"
            )


def _program(word: str, work: Path, environment: Mapping[str, str]) -> str:
    """Find a program in the working folder, and then on the PATH."""
    local = work / word
    if not local.is_file():
        if found := shutil.which(word, path=environment.get("PATH")) if "/" not in word else None:
            return found
        raise ScriptFailed(
            f"cannot start: {word} is neither among the job's files nor on the PATH. "
            "Check the name, or ship it with -files"
        )
    if os.access(local, os.X_OK):
        return str(local)
    # Hadoop makes its own copy executable. The user's file stays as it is.
    runnable = work / local.name
    draft = shutil.copyfile(local, work.parent / "program")
    draft.chmod(0o700)
    return str(draft.replace(runnable))


def _why_not(program: str, error: OSError) -> str:
    if error.errno != errno.ENOENT:
        return str(error.strerror)
    with open(program, "rb") as file:
        first = file.readline(200).removesuffix(b"\n").decode(errors="replace")
    fix = (
        "Save it with Unix line ends"
        if first.endswith("\r")
        else "Install that, or change the line"
    )
    return f"its first line, {first!r}, names a program that does not exist. {fix}"

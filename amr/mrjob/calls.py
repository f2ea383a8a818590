"""Runs one mapper, combiner or reducer: from blocks of lines to blocks of lines.

Methods run in this process, on a new instance of the job's class that has the arguments of an mrjob
task. Commands and pre-filters are child processes. Everything is a generator, so a task holds only
the blocks that are on their way, and a combiner's buffer.
"""

import os
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain, groupby, repeat
from operator import itemgetter, length_hint
from subprocess import Popen
from typing import TypeVar

from mrjob.job import MRJob
from mrjob.protocol import RawValueProtocol
from mrjob.util import file_ext

from amr.formats.storage.compression import decompressed, pieces_of
from amr.formats.storage.input_file import InputFile
from amr.model.columns import Pairs
from amr.model.context import beat
from amr.model.errors import TaskError, UsageError
from amr.model.stores import Chunk, numbered
from amr.mrjob import lines, protocols
from amr.mrjob.description import Program, Substep
from amr.mrjob.inputs import after_last_feed, split_lines
from amr.mrjob.isolation import Sandbox, sandbox
from amr.mrjob.lines import Block
from amr.mrjob.protocols import Pair, Read
from amr.records.arrays import join, used_bytes
from amr.streaming.process.pipes import Pipes, ScriptFailed
from amr.streaming.process.reporter import Reporter
from amr.streaming.process.script import task_scope
from amr.tasks.failures import blaming, short

T = TypeVar("T")
Run = tuple[object, Iterable[object]]
"""A key, and some of its values."""

_LOOPS = {"mapper": "map_pairs", "combiner": "combine_pairs", "reducer": "reduce_pairs"}
"""The method of MRJob that calls the job for each line or key. A class may override it."""
_COPY_BYTES = 1 << 20
_STDERR_WRITES = 1024
_key, _values = itemgetter(0), itemgetter(1)


def run(program: Program, substep: Substep, blocks: Iterator[Block]) -> Iterator[Block]:
    """Yield the output of one run of a substep."""
    with sandbox(program, substep) as box:
        if substep.command:
            yield from _run_command(
                shlex.split(substep.command), box, _as_lines(program, blocks), substep
            )
            return
        if substep.pre_filter:
            words = [*program.shell, "-c", substep.pre_filter]
            blocks = _run_command(words, box, _as_lines(program, blocks), substep)
        args = [f"--step-num={substep.step}", f"--{substep.role}", *program.task_args]
        if substep.is_raw:
            args += _copied_input(blocks, box)
        reader = _Reader(substep, box.outside(blocks))
        with blaming(lambda: f"{substep} failed{reader.where()}"):
            yield from box.inside(_call_methods(program, substep, args, reader))


def combine(program: Program, substep: Substep, blocks: Iterator[Block]) -> Iterator[Block]:
    """Sort a task's lines and combine them. As in mrjob, each line is combined exactly once."""
    scope = task_scope()

    def counted(name: str, sign: int, blocks: Iterator[Block]) -> Iterator[Block]:
        for block in blocks:
            count = len(block.records if isinstance(block, Chunk) else block)
            # The engine counts only what leaves the combiner as map output, so correct that too.
            for total, amount in ((name, count), ("map_output_records", sign * count)):
                scope.totals[total] = scope.totals.get(total, 0) + amount
            yield block

    given = counted("combine_input_records", 1, blocks)
    for ordered in lines.sorted_runs(given, program.sorts_values, scope.stage.buffer_bytes):
        yield from counted("combine_output_records", -1, run(program, substep, ordered))


def parse_output(program: Program, blocks: Iterator[Block]) -> Iterator[Pairs]:
    """Yield the pairs that the output protocol reads, or (None, line) if it cannot read."""
    last = program.substeps[-1]
    with sandbox(program, last) as box:

        def parsed() -> Iterator[Pairs]:
            protocol = program.job_class(list(program.task_args)).output_protocol()
            if last.command or not hasattr(protocol, "read"):
                protocol = RawValueProtocol()
            for block in box.outside(blocks):
                pairs = [protocol.read(line.rstrip(b"\r")) for line in lines.as_list(block)]
                yield Pairs(list(map(_hashable, map(_key, pairs))), list(map(_values, pairs)))

        with blaming("reading the job's output with its OUTPUT_PROTOCOL failed"):
            yield from box.inside(parsed())


class _Reader:
    """Decodes a substep's input, and knows how far the job has got in it."""

    def __init__(self, substep: Substep, blocks: Iterator[Block]) -> None:
        self._substep = substep
        self._blocks = blocks
        self._place: Callable[[], str] = str
        self.current_key: tuple[object, ...] = ()
        """The key that is being reduced, alone in a tuple because None is a key too."""

    def where(self) -> str:
        """Return the place for an error message."""
        return "".join(f" for key {short(key)}" for key in self.current_key) + self._place()

    def pairs(self, read: Read) -> Iterator[Pair]:
        """Return a pair for each line."""
        if self._has_runs(read):
            return chain.from_iterable(zip(repeat(key), some) for key, some in self.runs(read))
        return chain.from_iterable(self._decoded_blocks(partial(self._pairs_of, read)))

    def runs(self, read: Read) -> Iterator[Run]:
        """Return the values in order, with their keys. A key may have several runs in a row."""
        if self._has_runs(read):
            return chain.from_iterable(self._decoded_blocks(partial(self._runs_of, read)))
        return ((key, (value,)) for key, value in self.pairs(read))

    def _has_runs(self, read: Read) -> bool:
        return self._substep.reads_own_lines and protocols.can_read_runs(read)

    def _decoded_blocks(self, decode: Callable[[Block], T]) -> Iterator[T]:
        yield from map(decode, self._blocks)
        self._place = str if self._substep.role != "mapper" else lambda: " at the end of its input"

    def _runs_of(self, read: Read, block: Block) -> Iterator[Run]:
        keys, values = protocols.runs_of(lines.as_columns(block), read)
        cursor = self._tracked(keys, lambda row: f"key {short(keys[row])}")
        if self._substep.role != "mapper":
            self._place = str
        return zip(cursor, values, strict=True)

    def _pairs_of(self, read: Read, block: Block) -> Iterator[Pair]:
        if isinstance(block, Pairs):
            records = lines.as_list(block)
            cursor = self._tracked(records, lambda row: f"the line {short(records[row])}")
        else:
            records, cursor = block.records, self._tracked(block.records, block.place)
        if set(map(type, records)) == {bytes}:
            return map(read, map(bytes.rstrip, cursor, repeat(b"\r\n")))
        return map(partial(_pair_of, read), cursor)

    def _tracked(self, items: list[T], place: Callable[[int], str]) -> Iterator[T]:
        """Iterate over a list. What is left of it tells the position, at no cost for each item."""
        cursor = iter(items)
        self._place = lambda: f" at {place(max(len(items) - length_hint(cursor) - 1, 0))}"
        task_scope().pulse.position = partial(length_hint, cursor)
        return cursor


def _call_methods(
    program: Program, substep: Substep, args: list[str], given: _Reader
) -> Iterator[Block]:
    with closing(_Stderr()) as stderr:
        job = program.job_class(args)
        job.sandbox(stdin=_RefusedStream("stdin"), stdout=_RefusedStream("stdout"), stderr=stderr)
        read, write = job.pick_protocols(substep.step, substep.role)
        name = _LOOPS[substep.role]
        if name == "map_pairs" or getattr(type(job), name) is not getattr(MRJob, name):
            pairs = iter(getattr(job, name)(given.pairs(read), step_num=substep.step))
        else:
            pairs = chain.from_iterable(_reduce_calls(job, substep, given, read))
        yield from protocols.written(pairs, write, str(substep))


def _reduce_calls(
    job: MRJob, substep: Substep, given: _Reader, read: Read
) -> Iterator[Iterable[Pair]]:
    """Yield what each call returns. mrjob's own loop would run Python for every value."""
    step = job.steps()[substep.step]
    first, function, last = (step[substep.role + part] for part in ("_init", "", "_final"))
    if first:
        yield first() or ()
    for key, same in groupby(given.runs(read), _key):
        given.current_key = (key,)
        yield function(key, chain.from_iterable(map(_values, same))) or ()
    given.current_key = ()
    if last:
        yield last() or ()


def _pair_of(read: Read, record: object) -> Pair:
    """Return what the first mapper gets for a record of any source."""
    if isinstance(record, str | bytes):
        return read((record.encode() if isinstance(record, str) else record).rstrip(b"\r\n"))
    return record if isinstance(record, tuple) and len(record) == 2 else (None, record)


def _as_lines(program: Program, blocks: Iterator[Block]) -> Iterator[memoryview]:
    """Yield the bytes that a command reads."""
    for block in blocks:
        if isinstance(block, Chunk) and not set(map(type, block.records)) <= {str, bytes}:
            raise UsageError(
                f"{program.job_class.__name__} starts with a command, which reads lines, and the "
                f"records from {block.place(0)} on are not text."
            )
        yield used_bytes(join(lines.as_array(block), b"\n")).data


def _run_command(
    words: list[str], box: Sandbox, feed: Iterator[memoryview], substep: Substep
) -> Iterator[Chunk]:
    """Yield what a command prints. As in mrjob, the status of a pre-filter does not count."""
    scope = task_scope()
    name = f"`{substep.command or substep.pre_filter}`, in {substep},"
    reporter = Reporter(scope.context.task, b"reporter:", True)

    def launch(stdin: int, stdout: int, stderr: int) -> Popen[bytes]:
        try:
            return Popen(
                words, stdin=stdin, stdout=stdout, stderr=stderr, cwd=box.folder, env=box.environ()
            )
        except OSError as error:
            raise ScriptFailed(f"cannot start: {error.strerror}") from None

    with closing(Pipes(feed, reporter.read)) as pipes:
        try:
            pipes.start(launch)
            held, first = b"", 1
            for data in chain(pipes.output(scope.stage.options.timeout_s), [None]):
                # Pipes may end a block at a CR, but mrjob's lines end only at LF.
                data = held + data if data is not None else held and held + b"\n"
                cut = after_last_feed(data)
                held, printed = data[cut:], split_lines(data[:cut])
                if printed:
                    yield Chunk(printed, numbered(f"the output of {name[:-1]}", first))
                    first += len(printed)
            reporter.close()
            status = pipes.process.returncode
            # The shell gives 126 and 127 for a command that it cannot start.
            if status and (substep.command or status in (126, 127)):
                raise ScriptFailed(f"exited with status {status}")
            pipes.unread_bytes()  # Let the substeps before it finish, even if it stopped reading.
        except ScriptFailed as error:
            raise TaskError(f"{name} {error}.\n{reporter.summary()}") from error


def _copied_input(blocks: Iterator[Block], box: Sandbox) -> list[str]:
    """Return the path and the URI for `mapper_raw`. It gets a copy, which it may change."""
    files = [file for block in blocks if isinstance(block, Chunk) for file in block.records]
    if len(files) != 1 or not isinstance(file := files[0], InputFile):
        raise UsageError("mapper_raw reads whole files: give the job paths as its input.")
    codec = file.codec if file.codec in ("gz", "bz2") else None
    name = f"./input-{os.urandom(5).hex()}{file_ext(os.path.basename(file.name))}"
    name = os.path.splitext(name)[0] if codec else name
    with open(box.folder / name, "wb") as copy, file.open() as stored:
        pieces = pieces_of(stored, _COPY_BYTES)
        copy.writelines(decompressed(pieces, codec, _COPY_BYTES) if codec else pieces)
    return [name, os.path.abspath(file.name) if file.is_local else file.name]


def _hashable(key: object) -> object:
    """JSON gives a tuple back as a list, which cannot be a key in amr."""
    if isinstance(key, dict):
        return _hashable(list(key.items()))
    return tuple(map(_hashable, key)) if type(key) in (list, tuple) else key  # type: ignore[call-overload]


class _Stderr:
    """The job's `self.stderr`, where it writes counters. Many writes are read together."""

    def __init__(self) -> None:
        self._reporter = Reporter(task_scope().context.task, b"reporter:", True)
        self._held: list[bytes] = []

    def write(self, data: bytes) -> None:
        beat()
        self._held.append(data)
        if len(self._held) >= _STDERR_WRITES or not data.startswith(b"reporter:counter:"):
            self._report()

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._report()
        self._reporter.close()

    def _report(self) -> None:
        self._reporter.read(b"".join(self._held))
        self._held.clear()


class _RefusedStream:
    """Stands in for the job's `self.stdin` or `self.stdout`, and refuses any use of it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, _: str) -> object:
        raise UsageError(
            f"The job uses self.{self._name}, which amr does not provide. "
            "Take lines as the mapper's arguments, and yield the output."
        )

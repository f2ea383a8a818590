import inspect
import linecache
import mmap
import random
import re
import runpy
import sys
import threading
import tracemalloc
from contextlib import contextmanager, suppress
from copy import deepcopy
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

import amr
from amr.model.columns import as_list
from amr.tasks.calls import emitter, recompiled_map
from amr.tasks.calls.bulk_split import words_in
from amr.tasks.calls.snapshots import Snapshots
from amr.testing import InlineEngine, check_job

LINES = ["a b c", "", "b 2", "c 3 c c", "a", " ".join("xy" * 400)] * 3


def recompiled_fill(function, items):
    return recompiled_map.recompiled_fill(function, items, Snapshots())


def gathered(function, items, wanted):
    fill, pairs = recompiled_fill(function, iter(items)), []
    while True:
        keys = []
        column, values, goes_on = fill(keys, wanted)
        pairs += zip(
            as_list(column), values if isinstance(values, list) else values.to_list(), strict=True
        )
        if not goes_on:
            return pairs


def plain(function, items):
    return [deepcopy(pair) for item in items for pair in function(item)]


def words(line):
    for word in line.split():
        yield word, 1


def words_of_an_iterator(line):
    for word in map(str.upper, line.split()):
        yield word, None


def last_word_too(line):
    word = "none"
    for word in line.split():
        yield word, 1
    yield word, 1


def equal_but_unlike_constants(line):
    yield line, 1
    yield line, 1.0
    yield line, True


def shadows_built_ins(line):
    type, len, list, out, keys, key, value, left = [line[:1]] * 8
    for items in line.split():
        yield items + type + len + list, (out, keys, key, value, left)


def changes_what_it_yielded(line):
    seen = []
    for word in line.split()[:5]:
        seen.append(word)
        yield word, seen
        yield word, (1, seen)
        yield word, {"n": 1, "seen": seen}
        yield word, [word, seen]


def catches(line):
    for word in line.split():
        try:
            yield word, int(word)
        except ValueError:
            continue
        finally:
            yield "tried", 1


def returns_early(line, separator=" ", *, most=2):
    """It has a docstring and defaults."""
    if not line:
        return "ignored"
    for place, word in enumerate(line.split(separator)):
        if place == most:
            return None
        yield re.sub("a", "A", word), [letter * place for letter in word]
    return None


def closing_over(prefix):
    def prefixed(line):
        yield prefix + line[:3], len(line)

    return prefixed


class Base(amr.Mapper):
    def name(self):
        return "base"


class Private(Base):
    __weight = 3

    def map(self, line):
        yield super().name() + line[:1], self.__weight


RECOMPILED = [
    words,
    words_of_an_iterator,
    last_word_too,
    equal_but_unlike_constants,
    shadows_built_ins,
]
RECOMPILED += [changes_what_it_yielded, catches, returns_early, closing_over("p"), Private().map]


@pytest.mark.parametrize("wanted", [1, 7, 16_384])
@pytest.mark.parametrize("function", RECOMPILED)
def test_a_recompiled_function_gives_the_generators_pairs(function, wanted):
    assert repr(gathered(function, LINES, wanted)) == repr(plain(function, LINES))


class Halves(str):
    def split(self):
        yield self[:1]
        yield int(self[1:])


def lower_words(text):
    try:
        for word in (text.lower() if type(text) is str else text).split():
            yield word, 2.5
    except ValueError:
        return


SPACES = [letter for letter in map(chr, range(sys.maxunicode + 1)) if letter.isspace()]
TEXTS = st.text(st.sampled_from([*SPACES, *"aB\0\x08\x0e\x1b!é\u200b\u2027😀"]), max_size=12)


@given(st.lists(TEXTS), st.sampled_from(["", "\ud800 x", b"a \x1cb", Halves("a1"), Halves("ab")]))
def test_splitting_late_gives_the_same_words(texts, odd):
    texts.insert(len(texts) // 2, odd)
    assert repr(gathered(lower_words, texts, 3)) == repr(plain(lower_words, texts))


def test_every_character_parts_words_just_if_python_says_so():
    text = "a".join(chr(n) for n in range(sys.maxunicode + 1) if not 0xD800 <= n < 0xE000)
    assert words_in([text]).to_pylist() == text.split()


@pytest.mark.parametrize("reduce", [amr.Sum(), None])
def test_words_after_a_long_blank_stretch_all_come_out(amr_engine, reduce):
    lines = [" "] * 50_000 + ["a\xa0b a"] * 9000
    job, reducers = amr.Job(map=words, reduce=reduce), int(reduce is not None)
    pairs = amr_engine.run_sync(job, amr.splits(lines), reducers=reducers).pairs
    assert pairs == ([("a", 18_000), ("b", 9000)] if reduce else plain(words, lines))


class Babbler:
    def split(self):
        return map(str, count())


@pytest.mark.parametrize(
    "large", ["word " * 200_000, b"word " * 200_000, b"a " * 3000, Babbler()], ids=range(4)
)
def test_large_texts_among_small_ones_end_a_block(large):
    fill = recompiled_fill(words, iter(["a", *[large] * 100, "a"]))
    column, _, goes_on = fill([], 4096)
    assert goes_on
    assert 4000 <= len(column) <= 200_001


def delegates(line):
    yield from words(line)


def yields_a_name(line):
    pair = line, 1
    yield pair


def yields_a_star(line):
    yield *line.split(), 1


def reads_its_locals(line):
    yield line, len(locals())


def uses_what_is_sent(line):
    sent = yield line, 1
    yield line, sent


def defines_a_class(line):
    class Local:
        pass

    yield Local.__qualname__, line


@pytest.mark.parametrize(
    "function",
    [
        *(delegates, yields_a_name, yields_a_star, reads_its_locals, uses_what_is_sent),
        *(defines_a_class, lambda line: [(line, 1)], lambda line: (yield line, 1), str.split, None),
    ],
)
def test_any_other_function_is_declined(function):
    assert recompiled_fill(function, iter(LINES)) is None


class Forgetful(amr.Mapper):
    def map(line):
        yield line, 1


def test_a_method_without_self_is_told_so_on_a_large_input(amr_engine):
    with pytest.raises(amr.TaskError, match="takes 1 positional argument but 2 were given"):
        amr_engine.run_sync(amr.Job(map=Forgetful()), amr.splits(["1"] * 60_000))


@pytest.mark.parametrize("edited", ["def f(x):\n    yield x, 2\n", "def f(:", "", None])
def test_a_source_that_has_changed_is_not_used(tmp_path, edited):
    path = tmp_path / "job.py"
    path.write_text("def f(x):\n    yield x, 1\n")
    function = runpy.run_path(str(path))["f"]
    path.unlink() if edited is None else path.write_text(edited)
    linecache.checkcache()
    assert recompiled_fill(function, iter(LINES)) is None


def endless(_):
    for number in count():
        yield number, 1


def test_a_record_with_endless_pairs_comes_a_block_at_a_time():
    fill, keys = recompiled_fill(endless, iter([0])), []
    fill(keys, 1000)
    assert keys == list(range(len(keys))) and 1000 <= len(keys) < 1250


def random_block(rng, depth, in_loop):
    lines = []
    for _ in range(rng.randint(1, 3)):
        name = f"v{depth}"
        value = rng.choice(["1", "1", "n", "seen", "(n, x)", "{'a': seen}", "1 // (n % 7)"])
        simple = [f"yield {rng.choice(['x', 'n', '(x, n)'])}, {value}", "n += 1", "seen.append(n)"]
        simple += [f"for {name} in list(range(n % 4)): yield {name}, 1", "if n % 5 == 0: return"]
        simple += ["if n % 2: continue", "if n % 3: break"] * in_loop
        heads = [f"for i{depth} in range(x % 4):", "if (n + x) % 2:", "try:"]
        heads += ["with suppress(ZeroDivisionError):", "with logged(seen):", "with viewed() as m:"]
        simple += ["with viewed() as m:\n    for byte in memoryview(m): yield byte, 1"]
        simple += ["with viewed() as m: yield bytes(memoryview(m)[:1]), len(memoryview(m))"]
        if depth > 2 or rng.random() < 0.6:
            lines += rng.choice(simple + simple[:1] * 3).splitlines()
            continue
        head = rng.choice(heads)
        inner = random_block(rng, depth + 1, in_loop or head.startswith("for"))
        lines += [head, *(f"    {line}" for line in inner)]
        lines += ["except ZeroDivisionError:", "    yield 'caught', 1"] * (head == "try:")
    return lines


@contextmanager
def logged(seen):
    seen.append("entered")
    try:
        yield
    finally:
        seen.append("left")


def viewed():
    """Closing it fails while a view of it lives."""
    return mmap.mmap(-1, 3)


def outcome(gather, *arguments):
    try:
        return repr(gather(*arguments))
    except ZeroDivisionError:
        return "raised"


def test_random_functions_give_the_generators_pairs(tmp_path):
    rng = random.Random(8)
    for number in range(200):
        body = ["n, seen = x, []", *random_block(rng, 0, False), "yield 'end', 1"]
        path = tmp_path / f"job{number}.py"
        path.write_text("def f(x):\n" + "".join(f"    {line}\n" for line in body))
        names = {"suppress": suppress, "logged": logged, "viewed": viewed}
        function, items = runpy.run_path(str(path), names)["f"], range(1, rng.choice([7, 40]))
        wanted = rng.choice([1, 3, 100])
        expected = outcome(plain, function, items)
        assert outcome(gathered, function, items, wanted) == expected, path.read_text()


def tells_how_it_runs(line):
    yield bool(inspect.currentframe().f_code.co_flags & inspect.CO_GENERATOR), int(line)


def test_workers_recompile_a_large_input_only(amr_engine):
    job = amr.Job(map=tells_how_it_runs, reduce=amr.Sum())
    assert amr_engine.run_sync(job, ["1"] * 100).to_dict() == {True: 100}
    totals = amr_engine.run_sync(job, amr.splits(["1"] * 100_000)).to_dict()
    assert totals[False] > 50_000
    assert sum(totals.values()) == 100_000


def test_a_debugger_sees_every_record_in_the_function_as_written():
    generators = []

    def debugger(frame, event, _):
        if frame.f_code.co_name == "tells_how_it_runs":
            generators.append(frame.f_code.co_flags & inspect.CO_GENERATOR)

    job, before = amr.Job(map=tells_how_it_runs, reduce=amr.Sum()), sys.gettrace()
    sys.settrace(debugger)
    try:
        totals = InlineEngine().run_sync(job, amr.splits(["1"] * 30_000)).to_dict()
    finally:
        sys.settrace(before)
    assert totals == {True: 30_000}
    assert len(generators) >= 30_000
    assert all(generators)


def test_check_job_tries_both_forms_of_a_map():
    with pytest.raises(amr.CombinerError, match=r"(?s)with the map recompiled.*wrap it"):
        check_job(amr.Job(map=tells_how_it_runs, reduce=amr.Sum()), ["1", "2"])
    check_job(amr.Job(map=lambda record: tells_how_it_runs(record), reduce=amr.Sum()), ["1", "2"])


def bytes_of(path):
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        for byte in memoryview(mapped):
            yield byte, 1


def test_a_view_is_let_go_before_its_mmap_closes(amr_engine, tmp_path):
    (tmp_path / "bytes").write_bytes(b"ab" * 2000)
    job, names = amr.Job(map=bytes_of, reduce=amr.Sum()), [str(tmp_path / "bytes")]
    result = amr_engine.run_sync(job, amr.splits(*[names] * 30), mappers=1)
    assert result.to_dict() == {97: 60_000, 98: 60_000}


def test_the_size_of_a_source_file_costs_no_more_than_its_lines(tmp_path):
    path = tmp_path / "job.py"
    path.write_text("def f(x):\n    yield x, 1\n")
    function = runpy.run_path(str(path))["f"]
    with path.open("a") as file:
        file.write("TABLE = [\n" + f"    {list(range(30))},\n" * 35_000 + "]\n")
    tracemalloc.start()
    try:
        assert gathered(function, "ab", 9) == [("a", 1), ("b", 1)]
        assert tracemalloc.get_traced_memory()[1] < 3 * path.stat().st_size
    finally:
        tracemalloc.stop()


def stops(line):
    yield line, next(iter(line.strip("!")))


def splits_nothing(line):
    for word in (None if line == "!" else line).split():
        yield word, 1


def hides_a_lock(line):
    try:
        yield line, threading.Lock() if line == "!" else 1
    except Exception:
        return


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (tells_how_it_runs, "int\\(line\\)"),
        (stops, "StopIteration"),
        (hides_a_lock, "lock"),
        (splits_nothing, "split"),
    ],
)
def test_a_failure_names_its_record(amr_engine, tmp_path, function, cause):
    path = tmp_path / "in.txt"
    path.write_text("1\n" * 60_000 + "!\n" + "1\n" * 100)
    with pytest.raises(amr.TaskError, match=f"(?s)in.txt, line 60001.*{cause}"):
        amr_engine.run_sync(amr.Job(map=function), path)


def running_totals(key, numbers):
    seen = []
    for number in numbers:
        seen.append(1 // number)
        yield (key, len(seen)), seen
    yield key, sys._getframe().f_code.co_argcount


def test_a_large_reduce_is_recompiled_too_and_names_the_key_that_fails():
    engine, job = InlineEngine(reducers=1), amr.Job(reduce=running_totals)
    pairs = [(key, number) for key in range(25_000) for number in (1, 2)]
    found = engine.run_sync(job, pairs).to_dict()
    assert found[24_999] > 2
    assert all(found[key, 1] == [1] and found[key, 2] == [1, 0] for key in range(25_000))
    with pytest.raises(amr.TaskError, match=r"reduce failed at key 24998: ZeroDivisionError"):
        engine.run_sync(job, [*pairs, (24_998, 0)])


def many_pairs(key, _=None):
    is_copy = ".out" in sys._getframe().f_code.co_varnames
    for n in range(1000):
        yield key, (n, is_copy)


@pytest.mark.parametrize("job", [amr.Job(map=many_pairs), amr.Job(reduce=many_pairs)])
def test_a_few_records_with_many_pairs_are_recompiled_on_the_way(monkeypatch, job):
    monkeypatch.setattr(emitter, "_RECOMPILE_PAST_PAIRS", 5000)
    records = range(60) if job.map else [(key, None) for key in range(60)]
    pairs = InlineEngine().run_sync(job, amr.splits(records), reducers=1).pairs
    assert [(key, n) for key, (n, _) in pairs] == [(k, n) for k in range(60) for n in range(1000)]
    assert (pairs[0][1][1], pairs[-1][1][1]) == (False, sys.gettrace() is None)

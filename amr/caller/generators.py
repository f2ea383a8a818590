"""Gives each random generator that a job reaches a stream of its own in each task.

Copies of one generator would draw the same numbers in every split. A task's stream follows from
the generator's state at the call and from the task's name, so neither a retry nor the worker that
happens to run it changes the draws.
"""

import pickle
import random
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard

if TYPE_CHECKING:
    from numpy.random import BitGenerator, RandomState

Generator: TypeAlias = "random.Random | BitGenerator | RandomState"
"""NumPy's `Generator` keeps all its state in a `BitGenerator`."""

_LEAST_DRAWN_SEED = 1 << 96
"""Given no seed, NumPy draws one of 128 bits."""


class Stream(NamedTuple):
    """A generator, and a digest of the state in which the caller had it."""

    generator: Generator
    seed: bytes


def is_generator(item: object) -> TypeGuard[Generator]:
    """Whether this is a generator with a state."""
    kind = type(item)
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)
    numpy = sys.modules.get("numpy.random")
    return issubclass(kind, tuple(getattr(numpy, n, ()) for n in ("BitGenerator", "RandomState")))


def global_names() -> list[str]:
    """Return the names of the loaded generators behind `random.random` and NumPy's like of it."""
    pairs = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))
    return [f"{module}:{name}" for module, name in pairs if hasattr(sys.modules.get(module), name)]


def streams_of(generators: Iterable[Generator]) -> list[Stream]:
    """Take the generators' states for one run.

    Python's and NumPy's global generators move on, as do those known to have had no seed, so
    that a second run does not repeat the first.
    """
    streams = [Stream(one, blake2b(pickle.dumps(_state(one))).digest()) for one in generators]
    for generator, _ in streams:
        entropy = getattr(getattr(generator, "seed_seq", None), "entropy", 0)
        if generator in map(resolve_name, global_names()):
            generator.random()  # type: ignore[union-attr]
        elif isinstance(entropy, int) and entropy >= _LEAST_DRAWN_SEED:
            generator.random_raw()  # type: ignore[union-attr]
    return streams


@contextmanager
def drawing_for(task: str, streams: list[Stream]) -> Iterator[None]:
    """Put each generator on the task's stream, and afterwards back, as it may be the caller's."""
    before = [_state(generator) for generator, _ in streams]
    for generator, seed in streams:
        _seed(generator, int.from_bytes(blake2b(task.encode(), key=seed, digest_size=16).digest()))
    try:
        yield
    finally:
        for (generator, _), state in zip(streams, before, strict=True):
            generator.__setstate__(state)  # type: ignore[arg-type, union-attr]


def _state(generator: Generator) -> object:
    return generator.__getstate__()


def _seed(generator: Generator, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif bits := getattr(generator, "_bit_generator", None):
        # A RandomState also holds the second of each pair of normal deviates.
        generator.__setstate__(type(bits)(seed).state | {"has_gauss": 0, "gauss": 0.0})
    else:
        generator.__setstate__(_state(type(generator)(seed)))  # type: ignore[arg-type]

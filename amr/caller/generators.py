"""Gives each random generator that a job reaches a stream of its own in each task.

Copies of one generator would draw the same numbers in every split. A task's stream follows from
the generator's state at the call and from the task's name, so neither a retry nor the worker that
happens to run it changes the draws.
"""

import pickle
import random
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from hashlib import blake2b
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard

from amr.caller.feedback.relay import in_caller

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
    unseen_name: str | None = None
    """The name of a global generator that the job does not reach, though a library may draw."""


def is_generator(item: object) -> TypeGuard[Generator]:
    """Whether this is a generator with a state."""
    kind = type(item)
    if issubclass(kind, random.Random):
        return not issubclass(kind, random.SystemRandom)
    numpy = sys.modules.get("numpy.random")
    return issubclass(kind, tuple(getattr(numpy, n, ()) for n in ("BitGenerator", "RandomState")))


def global_names() -> list[str]:
    """Return the names of the loaded generators behind `random.random` and `numpy.random`."""
    pairs = (("random", "_inst"), ("numpy.random.mtrand", "_rand"))
    return [f"{module}:{name}" for module, name in pairs if hasattr(sys.modules.get(module), name)]


def streams_of(reached: Collection[Generator]) -> list[Stream]:
    """Take the states of these generators and the global ones, for one run.

    So that a second run does not repeat the first, the global ones move on if the job uses them,
    and so do those known to have had no seed.
    """
    streams = [Stream(one, _digest(one)) for one in reached]
    for generator in reached:
        entropy = getattr(getattr(generator, "seed_seq", None), "entropy", 0)
        if isinstance(entropy, int) and entropy >= _LEAST_DRAWN_SEED:
            generator.random_raw()  # type: ignore[union-attr]
    for name in global_names():
        if (shared := resolve_name(name)) in reached:
            shared.random()
        else:
            streams.append(Stream(shared, _digest(shared), name))
    return streams


@contextmanager
def drawing_for(task: str, streams: list[Stream]) -> Iterator[None]:
    """Put each generator on the task's stream, and afterwards back, as it may be the caller's."""
    with ExitStack() as stack:
        for stream in streams:
            stack.enter_context(_drawing(task, stream))
        yield


@contextmanager
def _drawing(task: str, stream: Stream) -> Iterator[None]:
    generator, seed, unseen_name = stream
    before = _state(generator)
    own_seed = blake2b(task.encode(), key=seed, digest_size=16).digest()
    _seed(generator, own_seed)
    # To see later if the task drew, remember the first number. Comparing whole states is slower.
    if draw := getattr(generator, "random", None) if unseen_name else None:
        first = draw()
        _seed(generator, own_seed)
    try:
        yield
    finally:
        has_drawn = draw and draw() != first
        generator.__setstate__(before)  # type: ignore[arg-type, union-attr]
        if unseen_name and has_drawn:
            in_caller(_move_on, unseen_name, seed)


def _move_on(name: str, seed: bytes) -> None:
    """Draw once, however many tasks ask for it."""
    if _digest(generator := resolve_name(name)) == seed:
        generator.random()


def _digest(generator: Generator) -> bytes:
    return blake2b(pickle.dumps(_state(generator))).digest()


def _state(generator: Generator) -> object:
    return generator.__getstate__()


def _seed(generator: Generator, digest: bytes) -> None:
    seed = int.from_bytes(digest)
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif not (bits := getattr(generator, "_bit_generator", None)):
        generator.__setstate__(_state(type(generator)(seed)))  # type: ignore[arg-type, union-attr]
    elif type(bits).__name__ == "MT19937":  # Every task pays for this, and it is the quick way.
        generator.seed(list(digest))  # type: ignore[union-attr]
    else:
        # A RandomState also holds the second of each pair of normal deviates.
        state = type(bits)(seed).state | {"has_gauss": 0, "gauss": 0.0}
        generator.__setstate__(state)  # type: ignore[union-attr]

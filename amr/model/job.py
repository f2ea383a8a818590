"""A job: what to map, how to reduce, and what comes after."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import (
    AsyncIterable,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from amr.model.aggregators import Aggregator
from amr.model.checks import explains_arguments, name_of
from amr.model.errors import UsageError
from amr.model.hooks import is_async, refuse_async
from amr.model.settings.partitioner_names import Partition

if TYPE_CHECKING:  # A script's spawner cannot start until this file has loaded.
    from amr.model.columns import Pairs
    from amr.model.stores import Chunk

Emitted = Iterable[tuple[object, object]] | None
Awaited = Awaitable[Emitted] | AsyncIterable[tuple[object, object]]
ReduceFunction = Callable[[Any, Any], Emitted]


class _Task:
    def setup(self) -> Awaitable[None] | None:
        """Run before the first record or group."""

    def cleanup(self) -> Emitted | Awaited:
        """Run after the last record or group. It may yield pairs."""
        return None


class Mapper(_Task, ABC):
    """A map function with state. Each split, on each attempt, gets a fresh copy.

    Any of its three methods may be `async def`.
    """

    @abstractmethod
    def map(self, record: Any) -> Emitted | Awaited:
        """Yield the pairs of one record, or return None."""


class Reducer(_Task, ABC):
    """A reduce function with state. Each partition, on each attempt, gets a fresh copy."""

    @abstractmethod
    def reduce(self, key: Any, values: Sequence[Any]) -> Emitted:
        """Yield the pairs of one group, or return None."""


class BlockMapper(ABC):
    """Maps a whole split at once, for adapters that pipe it through another program."""

    is_columnar = True
    """Whether a chunk's records are an Arrow record batch. If not, they are a list."""
    combines = False
    """Whether it runs a combiner itself, and adds what that did to its scope's `totals`."""
    is_stateless = False
    """Whether it may be given one chunk at a time, so that a trace can show each."""

    @abstractmethod
    def map_split(self, batches: Iterator[Chunk]) -> Iterator[Pairs]:
        """Yield the pairs of one split, given its chunks."""


class BlockReducer(ABC):
    """Reduces, or combines, all of a partition's pairs at once, for the same adapters."""

    @abstractmethod
    def reduce_sorted(self, blocks: Iterator[Pairs]) -> Iterator[Pairs]:
        """Yield the output for pairs that arrive in key order."""


@dataclass(frozen=True)
class JoinReducer:
    """The reduce of `amr.join`. With `keeps_left`, a left record with no match pairs with None."""

    keeps_left: bool


_SHAPES: dict[str, tuple[tuple[type, ...], tuple[str, ...]]] = {
    "map": ((Mapper, BlockMapper), ("record",)),
    "map_batches": ((), ("batch",)),
    "reduce": ((Aggregator, Reducer, BlockReducer, JoinReducer), ("key", "values")),
    "reduce_batches": ((), ("batch",)),
    "combiner": ((Reducer, BlockReducer), ("key", "values")),
    "order_by": ((), ("value",)),
    "read": ((), ("paths",)),
}


@explains_arguments
@dataclass(frozen=True, kw_only=True)
class Job:
    """A MapReduce job.

    `map`, which may be async, turns a record into pairs, or `map_batches` an Arrow batch into
    `(keys, values)`. `reduce` is an aggregator, or a function `(key, values)` that yields pairs;
    `combiner` has the shape of that function. `reduce_batches` turns an Arrow batch of whole
    groups into `(keys, values)`.
    `order_by` sorts the values of a key, `partition` places keys, and
    `read` turns bare paths into a source, or any other input.
    """

    map: Callable[[Any], Emitted | Awaited] | Mapper | BlockMapper | None = None
    map_batches: Callable[[Any], tuple[object, object] | None] | None = None
    reduce: Aggregator | ReduceFunction | Reducer | BlockReducer | JoinReducer | None = None
    reduce_batches: Callable[[Any], tuple[object, object] | None] | None = None
    combiner: ReduceFunction | Reducer | BlockReducer | None = None
    order_by: Callable[[Any], object] | None = None
    partition: Partition | None = None
    read: Callable[[Any], object] | None = None
    followers: tuple[tuple[Job, Mapping[str, Any]], ...] = field(
        default=(), hash=False, metadata={"inner": True}
    )
    """The later jobs of a chain, each with its own options. Set by `then`."""

    def __post_init__(self) -> None:
        if isinstance(self.combiner, Aggregator):
            raise UsageError(
                f"An aggregator brings its own combiner: write reduce={self.combiner!r} alone."
            )
        for name, (classes, arguments) in _SHAPES.items():
            _check_shape(name, getattr(self, name), classes, arguments)
        if self.map is not None and self.map_batches is not None:
            raise UsageError("A job has map or map_batches, not both.")
        if self.reduce is not None and self.reduce_batches is not None:
            raise UsageError("A job has reduce or reduce_batches, not both.")
        if self.combiner is not None and isinstance(self.reduce, Aggregator):
            raise UsageError(f"{self.reduce!r} brings its own combiner: leave combiner out.")
        if self.combiner is not None and self.reduce is None and self.reduce_batches is None:
            raise UsageError(
                "A combiner may run zero times, so it needs a reducer: "
                f"add reduce={name_of(self.combiner)}."
            )
        if self.order_by is not None and self.can_combine:
            raise UsageError(
                "order_by cannot stand beside a combiner or an aggregator, "
                "which merge values before they are ordered. Use a reduce function alone."
            )

    @property
    def can_combine(self) -> bool:
        """Whether the job has a combiner, its own or an aggregator's."""
        return self.combiner is not None or isinstance(self.reduce, Aggregator)

    @property
    def can_spread(self) -> bool:
        """Whether several reducers can share one key."""
        return self.can_combine or isinstance(self.reduce, JoinReducer)

    @property
    def maps_async(self) -> bool:
        """Whether the map needs an event loop."""
        if isinstance(self.map, Mapper):
            return any(map(is_async, (self.map.setup, self.map.map, self.map.cleanup)))
        return is_async(self.map)

    @property
    def maps_columns(self) -> bool:
        """Whether the map takes Arrow batches, and not lists of records."""
        is_columnar = isinstance(self.map, BlockMapper) and self.map.is_columnar
        return is_columnar or self.map_batches is not None

    def outline(self) -> dict[str, bool]:
        """Return what a report needs to know of this job, to advise only what it can do."""
        return {
            "maps_records": not (isinstance(self.map, BlockMapper | None) or self.maps_async),
            "reduces_in_python": not isinstance(
                self.reduce, Aggregator | BlockReducer | JoinReducer | None
            ),
            "joins": isinstance(self.reduce, JoinReducer),
            "can_combine": self.can_combine
            or (isinstance(self.map, BlockMapper) and self.map.combines),
        }

    def then(self, other: Job, **options: Any) -> Job:
        """Return a chain: this job's pairs are the records of `other`, which gets `options`.

        `params` add to the run's. `output` keeps the pairs of `other`, even if a later job fails.
        """
        from amr.model.settings.options import Options

        if not isinstance(other, Job):
            raise UsageError(f"then() takes an amr.Job, not {other!r}.")
        Options.of(options)
        stages = other.stages()
        if options.get("output") is not None and stages[-1][1].get("output") is not None:
            raise UsageError("then() gives an output to a job that has one already. Keep one.")
        added = []
        for number, (job, own) in enumerate(stages, 1):
            shared = {n: v for n, v in options.items() if n != "output" or number == len(stages)}
            params = {"params": {**options.get("params", {}), **own.get("params", {})}}
            added.append((job, {**shared, **own, **(params if params["params"] else {})}))
        return replace(self, followers=(*self.followers, *added))

    def stages(self) -> list[tuple[Job, Mapping[str, Any]]]:
        """Return each job of the chain alone, with its own options."""
        return [(replace(self, followers=()) if self.followers else self, {}), *self.followers]


def _check_shape(
    name: str, given: object, classes: tuple[type, ...], arguments: tuple[str, ...]
) -> None:
    if isinstance(given, Reducer):
        refuse_async(given, "setup", "reduce", "cleanup")
    if isinstance(given, Aggregator):
        refuse_async(given, "start", "merge", "add", "finish")
    if given is None or isinstance(given, classes):
        return
    if isinstance(given, type) and issubclass(given, classes):
        raise UsageError(f"{name} needs an instance: write {name}={given.__name__}().")
    shape = f"a function of ({', '.join(arguments)})"
    if not callable(given):
        raise UsageError(f"{name}={given!r} must be {shape}.")
    if name != "map" and is_async(given):
        raise UsageError(
            f"{name}={name_of(given)} must be a plain function: only map may be async."
        )
    if name in ("reduce", "combiner") and given in (sum, min, max, len):
        better = "Count" if given is len else name_of(given).title()
        raise UsageError(f"{name}={name_of(given)} is not {shape}: write reduce=amr.{better}().")
    if inspect.isfunction(given):
        try:
            inspect.signature(given, follow_wrapped=False).bind(*arguments)
        except TypeError as error:
            raise UsageError(f"{name}={name_of(given)} must be {shape}: {error}.") from None

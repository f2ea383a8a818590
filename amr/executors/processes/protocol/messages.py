"""What the driver, the spawner and the workers say to each other, as msgpack.

Times are `time.monotonic()`, which all processes of a machine share.
"""

from typing import Any, NamedTuple

import msgpack


class Surroundings(NamedTuple):
    """Driver to spawner: what this run's workers inherit."""

    path: list[str]
    cwd: str
    environ: dict[str, str]
    argv: list[str]


class Fork(NamedTuple):
    """Driver to spawner: start a worker, known by `serial`, that calls the socket `control`."""

    serial: int
    control: str


class Kill(NamedTuple):
    """Driver to spawner."""

    serial: int


class Own(NamedTuple):
    """Driver to spawner: remove this folder when the run's connection closes."""

    folder: str


class End(NamedTuple):
    """Driver to spawner: kill the run's workers, remove its folders and close."""


class Forked(NamedTuple):
    """Spawner to driver."""

    serial: int
    pid: int


class Exited(NamedTuple):
    """Spawner to driver."""

    serial: int
    how: str


class Hello(NamedTuple):
    """Worker to driver, first of all."""

    serial: int


class Setup(NamedTuple):
    """Driver to worker, in answer."""

    name: str
    run: int
    scratch: str
    sockets: str
    stage_file: str
    beat_s: float
    faults: list[str]


class UsePartitioner(NamedTuple):
    """Driver to worker: the plan that the sample gave."""

    pickled: bytes


class Work(NamedTuple):
    """Driver to worker: an `Assign`, with the pickled splits that it needs."""

    attempt: int
    tasks: list[Any]
    close: bool
    inputs: list[int]
    segments: int
    """How many segments the attempts `inputs` sent to this worker."""
    splits: bytes


class Idle(NamedTuple):
    """Worker or spawner to driver: ready for work."""


class Done(NamedTuple):
    """Worker to driver: a pickled tally, and (start, end, CPU, blocked, queued) for each task."""

    attempt: int
    pickled: bytes
    spans: list[Any]
    segments: list[Any]
    """(partition, how many were sent to it)."""


class Raised(NamedTuple):
    """Worker to driver. An error goes as text, since it may not unpickle."""

    kind: str
    message: str
    may_retry: bool
    phase: str | None = None
    place: str | None = None


class Beat(NamedTuple):
    """Worker to driver: it has made progress, or is rightly waiting."""

    input_bytes: int


class Offer(NamedTuple):
    """Worker to driver: (ticket, partition, bytes) of segments that wait for the network."""

    segments: list[Any]


class Release(NamedTuple):
    """Driver to worker: these tickets have crossed the emulated network."""

    tickets: list[int]


class Crossed(NamedTuple):
    """Worker to driver: (partition, bytes, offered, released, received, CPU) of sent segments."""

    segments: list[Any]


_KINDS = (
    *(Surroundings, Fork, Kill, Own, End, Forked, Exited, Hello, Setup),
    *(UsePartitioner, Work, Idle, Done, Raised, Beat, Offer, Release, Crossed),
)


def encode(message: tuple[Any, ...]) -> bytes:
    """Return a message's bytes."""
    body: bytes = msgpack.packb(
        [_KINDS.index(type(message)), *message], unicode_errors="surrogatepass"
    )
    return body


def decode(body: bytes | bytearray) -> Any:
    """Undo `encode`."""
    kind, *fields = msgpack.unpackb(body, unicode_errors="surrogatepass")
    return _KINDS[kind](*fields)

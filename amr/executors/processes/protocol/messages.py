"""What the driver, the spawner and the workers say to each other, as msgpack.

Times are `time.monotonic()`, which all processes of a machine share.
"""

from collections.abc import Sequence
from typing import NamedTuple, get_args

import msgpack


class Surroundings(NamedTuple):
    """Driver to spawner: what this run's workers inherit."""

    path: list[str]
    cwd: str
    environ: dict[str, str]
    argv: list[str]
    umask: int | None = None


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
    """Driver to worker, in answer. A second one makes it another host of the same stage."""

    host: int
    run: int
    scratch: str
    sockets: str
    stage_file: str
    beat_s: float
    faults: list[str]
    """The steps in which it is to die."""
    homes: list[int]
    """The host of each partition's reducer. Empty on the virtual clock, which has no sockets."""
    allowance_bytes: int = 0
    """How many bytes of segments it may send to the driver, in place of an inbox."""


class Work(NamedTuple):
    """Driver to worker: a pickled order, or on the virtual clock a folder and a request."""

    pickled: bytes
    inputs: Sequence[int] = ()
    """The attempts whose segments it reads from its inbox."""
    segments: int = 0
    """How many those have sent it."""
    frames: Sequence[bytes] = ()
    """Those of them that the driver has held."""


class Ready(NamedTuple):
    """Spawner to driver: it has started."""


class Finished(NamedTuple):
    """Worker to driver, once for each `Work`: what that gave, pickled."""

    pickled: bytes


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

    segments: list[tuple[int, int, int]]


class Release(NamedTuple):
    """Driver to worker: these tickets have crossed the emulated network."""

    tickets: list[int]


class Crossed(NamedTuple):
    """Worker to driver: (partition, bytes, offered, released, received) of written segments."""

    segments: list[tuple[int, int, float, float, float]]


class Stored(NamedTuple):
    """Worker to driver: (attempt, partition) of segments that are safe in an inbox."""

    segments: list[tuple[int, int]]


class Carried(NamedTuple):
    """Worker to driver: (attempt, partition, frame) of segments for it to hold."""

    segments: list[tuple[int, int, bytes]]
    offered_s: float


class Overflow(NamedTuple):
    """Worker to driver: its allowance is spent, so its segments need inboxes."""


Message = (
    Surroundings | Fork | Kill | Own | End | Forked | Exited | Ready
    | Hello | Setup | Work | Finished | Raised | Beat | Offer | Release | Crossed | Stored
    | Carried | Overflow
)  # fmt: skip
_KINDS = get_args(Message)


def encode(message: Message) -> bytes:
    """Return a message's bytes."""
    body: bytes = msgpack.packb(
        [_KINDS.index(type(message)), *message], unicode_errors="surrogatepass"
    )
    return body


def decode(body: bytes | bytearray) -> Message:
    """Undo `encode`."""
    kind, *fields = msgpack.unpackb(body, unicode_errors="surrogatepass")
    message: Message = _KINDS[kind](*fields)
    return message

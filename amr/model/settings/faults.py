"""Faults that a test asks for."""

import re
from dataclasses import dataclass, field

from amr.model.checks import check_choice, explains_arguments
from amr.model.errors import UsageError
from amr.model.settings.units import parse_seconds


@explains_arguments
@dataclass(frozen=True, repr=False)
class Kill:
    """Kill a worker once: `during` "map", "shuffle" or "reduce", or `at` a time such as "2s".

    With neither, it dies during the shuffle. On a cluster, `worker` is a host.
    """

    worker: str
    during: str | None = None
    at: float | str | None = field(default=None, compare=False)
    at_s: float | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"(mapper|reducer|host)-(0|[1-9]\d*)", str(self.worker)):
            raise UsageError(
                f'Kill({self.worker!r}) needs a worker such as "reducer-0", or on a cluster a '
                'host such as "host-0".'
            )
        if self.at is None:
            object.__setattr__(self, "during", "shuffle" if self.during is None else self.during)
            check_choice(self.during, "during", ("map", "shuffle", "reduce"))
        elif self.during is None:
            object.__setattr__(self, "at_s", parse_seconds(self.at, "at"))
        else:
            raise UsageError(f"Kill({self.worker!r}) takes during or at, not both.")

    def __repr__(self) -> str:
        when = f"during={self.during!r}" if self.at is None else f"at={self.at!r}"
        return f"Kill(worker={self.worker!r}, {when})"

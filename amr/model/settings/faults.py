"""Faults that a test asks for."""

from dataclasses import dataclass

from amr.model.checks import check_choice
from amr.model.errors import UsageError
from amr.model.settings.network import HOST_NAME


@dataclass(frozen=True)
class Kill:
    """Kill a worker once, with SIGKILL, during "map", "shuffle" or "reduce"."""

    worker: str
    during: str = "shuffle"

    def __post_init__(self) -> None:
        if not HOST_NAME.fullmatch(str(self.worker)):
            raise UsageError(f'Kill({self.worker!r}) needs a worker such as "reducer-0".')
        check_choice(self.during, "during", ("map", "shuffle", "reduce"))

"""The `faults` of one run: each fires once, in whichever stage gets there first."""

from collections import Counter
from collections.abc import Sequence

from amr.model.errors import UsageError
from amr.model.settings.faults import Kill
from amr.model.settings.options import Options


class FaultPlan:
    """Knows which faults have yet to fire."""

    def __init__(self, stages: Sequence[Options]) -> None:
        self._unfired: Counter[Kill] = Counter()
        for options in stages:
            self._unfired |= Counter(options.faults)
        hosts = {host for options in stages for host in options.hosts}
        for fault in self._unfired:
            if fault.worker not in hosts:
                raise UsageError(
                    f"{fault} can never fire: the run has no {fault.worker}. "
                    "Workers are numbered from 0."
                )

    def steps(self, worker: str, options: Options) -> list[str]:
        """Return the steps in which a new worker of this stage is to die."""
        return [f.during for f in options.faults if f.worker == worker and self._unfired[f]]

    def fired(self, worker: str, during: str) -> None:
        """Note that a worker died in a step."""
        self._unfired -= Counter([Kill(worker, during)])

    def check_all_fired(self) -> None:
        """Refuse a run that passed without the fault that it was to survive."""
        for fault in self._unfired:
            raise UsageError(f"{fault} never fired: that worker had nothing to do in that step.")

"""The `faults` of one run: each fires once, in whichever stage gets there first."""

from collections import Counter
from collections.abc import Sequence

from amr.cluster.layout import HostId, Layout
from amr.model.errors import UsageError
from amr.model.settings.faults import Kill
from amr.model.settings.options import Options


class FaultPlan:
    """Knows which faults have yet to fire."""

    def __init__(self, stages: Sequence[Options]) -> None:
        self._unfired: Counter[Kill] = Counter()
        for options in stages:
            self._unfired |= Counter(options.faults)
        hosts = {host for options in stages for host in options.hosts} if self._unfired else ()
        for fault in self._unfired:
            if fault.worker not in hosts:
                example = stages[0].hosts[0]
                raise UsageError(
                    f"{fault} can never fire: the run has no {fault.worker}. "
                    f"Its workers are numbered from 0, as in {example}."
                )

    def of_stage(self, options: Options, layout: Layout) -> "StageFaults":
        """Return the faults that a stage can fire."""
        hosts = {fault: layout.find(fault.worker, options) for fault in options.faults}
        return StageFaults(
            self._unfired, {f: host for f, host in hosts.items() if host is not None}
        )

    def check_all_fired(self) -> None:
        """Refuse a run that passed without the fault that it was to survive."""
        for fault in +self._unfired:
            why = "that worker had nothing to do in that step"
            raise UsageError(
                f"{fault} never fired: {why if fault.during else 'the run ended first'}."
            )


class StageFaults:
    """The unfired faults of a run that name a host of one stage."""

    def __init__(self, unfired: Counter[Kill], hosts: dict[Kill, HostId]) -> None:
        self._unfired = unfired
        self._hosts = hosts

    def steps(self, host: HostId) -> list[str]:
        """Return the steps in which a host is still to die."""
        return [f.during for f, its in self._waiting() if its == host and f.during is not None]

    def timed(self) -> list[tuple[float, HostId]]:
        """Return when hosts are still to die, in seconds since the run began."""
        return [(f.at_s, host) for f, host in self._waiting() if f.at_s is not None]

    def fired(self, host: HostId, when: str | float) -> None:
        """Note that a host died in a step, or at a time."""
        for fault, its in self._waiting():
            if its == host and when in (fault.during, fault.at_s):
                self._unfired[fault] -= 1
                return

    def _waiting(self) -> list[tuple[Kill, HostId]]:
        return [(f, host) for f, host in self._hosts.items() for _ in range(self._unfired[f])]

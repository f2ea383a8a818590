"""Turns the arguments of `compare` into its settings: every combination of what is varied."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from amr.lab.sweeps.labels import label
from amr.model.errors import UsageError
from amr.model.settings.faults import Kill

_MOST_RUNS = 100_000
_INPUTS = ("job", "source")


class _Choice(NamedTuple):
    """One value of a varied argument, after what the table shows for it."""

    shown: object
    value: object


@dataclass(frozen=True)
class Setting:
    """One row of a comparison."""

    varied: dict[str, object]
    """What the row shows for each varied name: the user's label, or else the value."""
    options: dict[str, object]
    """Every option of its runs."""

    @property
    def inputs(self) -> tuple[object, object]:
        """The labels of its job and its source. One that is not varied is None."""
        return self.varied.get("job"), self.varied.get("source")


def settings_of(arguments: Mapping[str, object], repeat: int) -> list[Setting]:
    """Return the settings for `job`, `source` and the options. The last varies fastest."""
    varied = {
        name: choices
        for name, given in arguments.items()
        if (choices := _choices(name, given)) is not None
    }
    if empty := [name for name, choices in varied.items() if not choices]:
        raise UsageError(f"{empty[0]} is empty, which leaves nothing to run. Give it a value.")
    if arguments.get("output") is not None:
        raise UsageError("compare keeps no output: leave output out, and use run to write one.")
    if (runs := repeat * math.prod(map(len, varied.values()))) > _MOST_RUNS:
        raise UsageError(f"That is {runs:,} runs, and compare takes {_MOST_RUNS:,}. Vary less.")
    settings = []
    for combination in product(*varied.values()):
        chosen = dict(zip(varied, combination, strict=True))
        options = {
            name: chosen[name].value if name in chosen else given
            for name, given in arguments.items()
            if name not in _INPUTS
        }
        settings.append(Setting({name: one.shown for name, one in chosen.items()}, options))
    return settings


def _choices(name: str, given: object) -> list[_Choice] | None:
    """Return the values of an argument, or None if it is not varied."""
    if isinstance(given, Mapping):
        if name == "params" and not _labels_params(given):
            return None
        # A bare number or None would be shown as a network's rate.
        return [_Choice(str(k) if name == "network" else k, value) for k, value in given.items()]
    if name in _INPUTS or not isinstance(given, list | tuple | range):
        return None
    # One value of these two is itself a sequence. A list of such sequences varies them.
    if name == "faults" and (not given or any(isinstance(item, Kill) for item in given)):
        return None
    if name == "retry_on" and isinstance(given, tuple):
        return None
    return _told_apart(name, list(given[: _MOST_RUNS + 1]))


def _labels_params(given: Mapping[object, object]) -> bool:
    """Tell `{label: params}` from params: its values are several dicts with a name in common."""
    dicts = [value for value in given.values() if isinstance(value, Mapping)]
    names = [set(one) for one in dicts if one]
    return len(dicts) == len(given) > 1 and bool(names and set.intersection(*names))


def _told_apart(name: str, values: list[object]) -> list[_Choice]:
    """Number the values whose labels would read the same, such as two lambdas."""
    counts = Counter(label(name, value) for value in values)
    return [
        _Choice(f"#{n} {label(name, value)}" if counts[label(name, value)] > 1 else value, value)
        for n, value in enumerate(values, 1)
    ]

"""Names for the settings of an experiment."""

from collections.abc import Mapping

from amr.model.checks import name_of
from amr.model.settings.cluster import Costs
from amr.model.settings.faults import Kill
from amr.model.settings.units import format_rate
from amr.report.plain import printable, shorten

_WHEN_NONE = {"network": "full speed", "costs": "measured", "cluster": "none"}


def label(name: str, value: object, width: int = 60) -> str:
    """Return one value of a varied option as a short line, as the user wrote it if possible."""
    return shorten(printable(_text(name, value)), width)


def describe(setting: Mapping[str, object], width: int = 60) -> str:
    """Return text such as "combine=off, network=10Mbit/s"."""
    parts = [f"{name}={label(name, value, width)}" for name, value in setting.items()]
    return ", ".join(parts) or "the only setting"


def _text(name: str, value: object) -> str:
    match value:
        case None:
            return _WHEN_NONE.get(name, "None")
        case int() | float() if name == "network":
            return format_rate(value)
        case Costs():
            costs = [f"{part} {_short_time(s)}" for part, s in value.to_dict().items() if s]
            return ", ".join(costs) or "zero"
        case Kill(worker, during):
            return f"{worker} in {during}" if during else f"{worker} at {value.at_s:g} s"
        case list() | tuple() if name in ("faults", "retry_on"):
            return ", ".join(_text(name, item) for item in value) or "none"
    return name_of(value) if callable(value) else str(value)


def _short_time(seconds: float) -> str:
    units = {"s": 1, "ms": 1e-3, "us": 1e-6}
    unit = next((unit for unit, size in units.items() if seconds >= size), "ns")
    return f"{seconds / units.get(unit, 1e-9):.3g}{unit}"

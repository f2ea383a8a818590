"""Names for the settings of an experiment."""

from collections.abc import Mapping
from typing import Any

from amr.model.checks import name_of
from amr.model.settings.network import as_network
from amr.report.plain import printable, shorten


def label(name: str, value: Any, width: int = 60) -> str:
    """Return one value of a varied option as a short line, as the user wrote it if possible."""
    if name == "network" and not isinstance(value, str):
        value = as_network(value) or "full speed"
    return shorten(printable(name_of(value) if callable(value) else value), width)


def describe(setting: Mapping[str, Any], width: int = 60) -> str:
    """Return text such as "combine=off, network=10Mbit/s"."""
    parts = [f"{name}={label(name, value, width)}" for name, value in setting.items()]
    return ", ".join(parts) or "the only setting"

"""Tools for testing jobs. Names load on first use, as pytest imports this package at every start."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amr.model.faults import Kill as Kill
    from amr.testing.inline import InlineEngine as InlineEngine
else:
    _HOMES = {
        "InlineEngine": "testing.inline",
        "Kill": "model.faults",
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'amr.testing' has no attribute {name!r}")
        return getattr(import_module(f"amr.{_HOMES[name]}"), name)

    def __dir__():
        return __all__

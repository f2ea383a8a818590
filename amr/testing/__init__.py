"""Tools for testing jobs. Names load on first use, as every pytest run imports this package."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from amr.executors.inline.engine import InlineEngine as InlineEngine
    from amr.model.settings.faults import Kill as Kill
    from amr.testing.aggregator_check import check_aggregator as check_aggregator
    from amr.testing.job_check import Checked as Checked
    from amr.testing.job_check import check_job as check_job
    from amr.testing.unit import task_context as task_context
else:
    _HOMES = {
        "Checked": "testing.job_check",
        "InlineEngine": "executors.inline.engine",
        "Kill": "model.settings.faults",
        "check_aggregator": "testing.aggregator_check",
        "check_job": "testing.job_check",
        "task_context": "testing.unit",
    }
    __all__ = sorted(_HOMES)

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module 'amr.testing' has no attribute {name!r}")
        return getattr(import_module(f"amr.{_HOMES[name]}"), name)

    def __dir__():
        return __all__

"""Importing this loads what mrjob's tasks need. The spawner does so, once for all its workers."""

from contextlib import suppress
from importlib import import_module

from amr.model.errors import UsageError
from amr.mrjob.description import require_mrjob

with suppress(UsageError):  # The driver says that mrjob is missing.
    require_mrjob()
    import_module("amr.mrjob.calls")

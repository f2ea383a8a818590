"""Loads, once in the spawner, what every worker would otherwise load for itself."""

import gc
import importlib
import os
from collections.abc import Collection
from contextlib import suppress

EXTRAS = ("pandas", "amr.mrjob.preload", "mrjob.job")
"""Slow to import, and safe to fork with. Any other library might start a thread."""
_ONE_THREAD = {
    # A fork is clean only while there is one thread.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}
_FEW_PAGE_FAULTS = {
    # Arrow and NumPy share one heap and keep what they free: fresh pages for every column are slow.
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=1073741824",
}


def spawner_environment() -> dict[str, str]:
    """Return the settings that libraries read as they load. Workers get the driver's own back."""
    tuning = dict(_FEW_PAGE_FAULTS)
    if _sorts_slowly_with_avx512():
        tuning["NPY_DISABLE_CPU_FEATURES"] = "X86_V4 AVX512_ICL AVX512_SPR"
    return tuning | dict(os.environ) | _ONE_THREAD


def load_libraries(extras: Collection[str] = ()) -> None:
    """Import the libraries and the task code, and those of the `EXTRAS` that the caller uses."""
    from amr.executors.processes.spawner.late_pandas import defer_pandas

    if "pandas" not in extras:
        defer_pandas()
    for module in extras:
        with suppress(ImportError):  # The job that needs it will say so.
            importlib.import_module(module)
    for module in (
        "executors.processes.worker.main",
        "formats.text.source",
        "formats.spool",
        "formats.files",
    ):
        importlib.import_module(f"amr.{module}")
    import pyarrow as pa

    pa.set_cpu_count(1)
    # Tasks make many short-lived tuples and dicts, and few cycles. A block of values has fewer than
    # this, so it is gone again before a collection would walk it.
    gc.set_threshold(250_000, 10, 10)
    _warm_up()


def _warm_up() -> None:
    """Run a few pairs through: Arrow and NumPy import and cache much on first use."""
    from amr.executors.processes.worker.rehearsal import rehearse
    from amr.records.batch import Batch
    from amr.records.grouping import group
    from amr.records.segment import decode_batch, encode_batch
    from amr.records.values.columns import Values

    rehearse()
    batch = group([Batch.of([1, (2, "c")] * 10, Values.of([1] * 20))]).in_order()
    decode_batch(encode_batch(batch, 1)).groups()


def _sorts_slowly_with_avx512() -> bool:
    """On AMD's Zen 4, NumPy's AVX-512 sort takes five times as long as its AVX2 one."""
    with suppress(OSError), open("/proc/cpuinfo") as file:
        head = "".join(file.read(200).split())
        return "AuthenticAMDcpufamily:25" in head
    return False

"""Loads, once in the spawner, what every worker would otherwise load for itself."""

import gc
import importlib
import os
from contextlib import suppress
from pathlib import Path

_ONE_THREAD = {
    # A fork is clean only while there is one thread.
    "OPENBLAS_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}


def load_libraries() -> None:
    """Import the libraries and the task code, and set up Arrow's kernels."""
    os.environ.update(_ONE_THREAD)
    if _sorts_slowly_with_avx512():
        os.environ.setdefault("NPY_DISABLE_CPU_FEATURES", "X86_V4 AVX512_ICL AVX512_SPR")
    for module in ("runtime.worker", "engine.inputs", "formats.files"):
        importlib.import_module(f"amr.{module}")
    import pyarrow as pa
    import pyarrow.compute as pc

    pa.set_cpu_count(1)
    # Tasks make many short-lived tuples and dicts, and few cycles.
    gc.set_threshold(50_000, 10, 10)
    pc.sort_indices(pa.array([1]))


def _sorts_slowly_with_avx512() -> bool:
    """On AMD's Zen 4, NumPy's AVX-512 sort takes five times as long as its AVX2 one."""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        head = "".join(file.read(200).split())
        return "AuthenticAMDcpufamily:25" in head
    return False

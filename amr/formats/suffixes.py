"""The format and compression that an output's name implies, as in `totals.csv.gz`."""

import posixpath

from amr.formats.storage.compression import codec_of
from amr.model.errors import UsageError
from amr.model.urls import shown

FORMAT_OF_SUFFIX = {
    **dict.fromkeys(("parquet", "parq", "pq"), "parquet"),
    **dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl"),
    "csv": "csv",
    "amr": "amr",
}
_NOT_WRITTEN = {
    *("xlsx", "xls", "ods", "avro", "orc", "arrow", "feather", "ipc", "npy", "npz", "h5", "hdf5"),
    *("pkl", "pickle", "sqlite", "sqlite3", "duckdb", "xml", "html"),
    *("zip", "tar", "tgz", "7z", "lz4", "lzo", "snappy", "br"),
}


def format_and_codec_of(path: str) -> tuple[str, str | None]:
    """Return the format and codec of an output, which is plain text unless its name says more."""
    name = shown(path).rstrip("/").lower()
    codec = codec_of(name)
    suffix = posixpath.splitext(name.rpartition(".")[0] if codec else name)[1]
    if suffix[1:] in _NOT_WRITTEN:
        raise UsageError(
            f"The output {shown(path)} would be a folder of parts, and amr writes no {suffix}.\n"
            'End it in .parquet, .csv or .jsonl, or give amr.Files(path, format="text").'
        )
    return FORMAT_OF_SUFFIX.get(suffix[1:], "text"), codec

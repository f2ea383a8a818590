"""One version of one input file."""

from amr.formats.storage.paths import InputFile

__all__ = ["InputFile"]

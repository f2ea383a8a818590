"""Pairs on standard output. Workers write them as parts, which are then copied out in order."""

import os
import shutil
from typing import Any

from amr.formats.files import Files
from amr.formats.text.parts import LINE_FORMATS
from amr.model.errors import OutputError, UsageError

_COPY_BYTES = 1 << 20


class Printed(Files):
    """Output that `copy_to` sends on, once the run has put it in a scratch folder."""

    def __str__(self) -> str:
        return "standard output"

    def within(self, scratch: str) -> "Printed":
        """Return the same output, held in a scratch folder."""
        return Printed(os.path.join(scratch, "stdout"), self.format)

    def copy_to(self, descriptor: int) -> None:
        """Write the parts in order, under one header."""
        header = LINE_FORMATS[self.format].header
        names = [name for name in os.listdir(self.path) if name.startswith("part-")]
        try:
            with open(descriptor, "wb", closefd=False) as stdout:
                stdout.write(header)
                for name in sorted(names, key=lambda name: (len(name), name)):
                    with open(os.path.join(self.path, name), "rb") as part:
                        part.seek(len(header))
                        shutil.copyfileobj(part, stdout, _COPY_BYTES)
                    stdout.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise OutputError(f"Cannot write standard output: {error.strerror}.") from None


def output_for(path: Any, format: str = "text", compression: str | None = None) -> Files:
    """Return the sink for `-o`, or for standard output if that is left out or is `-`."""
    if path not in (None, "-"):
        return Files(path, format, compression)
    if compression or format == "parquet":
        flag = "--output-compression" if compression else "--format parquet"
        raise UsageError(f"{flag} needs a folder to write to: add -o DIR.")
    return Printed("-", format)

"""Pairs on standard output. Workers write them as parts, which are then copied out in order."""

import os
import shutil

from amr.cli.loading import load_function
from amr.formats.files import FORMATS, Files
from amr.formats.tables.names import Names
from amr.formats.text.parts import LINE_FORMATS
from amr.model.errors import OutputError, UsageError

_COPY_BYTES = 1 << 20


class Printed(Files):
    """Output that `copy_to` sends on, once the run has put it in a scratch folder."""

    def __str__(self) -> str:
        return "standard output"

    def within(self, scratch: str) -> "Printed":
        """Return the same output, held in a scratch folder."""
        path = os.path.join(scratch, "stdout")
        return Printed(path, self.format, key=self.names.key, value=self.names.value)

    def copy_to(self, descriptor: int) -> None:
        """Write the parts in order, under one header."""
        header = self.lines.header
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


def output_for(
    path: str | None,
    format: str | None = None,
    compression: str | None = None,
    key: str = "key",
    value: str = "value",
    subfolder: str | None = None,
) -> Files:
    """Return the sink for `-o`, or for standard output if that is left out or is `-`."""
    if path is not None and path != "-":
        function = None if subfolder is None else load_function(subfolder, "--subfolder")
        return Files(
            path, format, compression, key=_names(key), value=_names(value), subfolder=function
        )
    needs_folder = {
        "--output-compression": compression,
        f"--format {format}": format in FORMATS and format not in LINE_FORMATS,
        "--subfolder": subfolder,
    }
    for flag in filter(needs_folder.get, needs_folder):
        raise UsageError(f"{flag} needs a folder to write to: add -o DIR.")
    return Printed("-", format, key=_names(key), value=_names(value))


def _names(text: str) -> Names:
    """As in Python, a comma makes a tuple: "count," picks one field."""
    names = [name.strip() for name in text.split(",")]
    return names[0] if len(names) == 1 and names[0] else tuple(filter(None, names))

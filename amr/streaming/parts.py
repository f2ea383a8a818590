"""Output as Hadoop Streaming writes it."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from amr.formats.files import Files, Receipt
from amr.formats.storage.output.remote import RemoteFolder
from amr.formats.storage.paths import Path
from amr.formats.text.parts import Verbatim
from amr.model.columns import Pairs
from amr.model.urls import is_url
from amr.streaming.wire import Wire


class Parts(Files):
    """A folder of `part-00000` files, whose lines are key, `separator` and value, unescaped.

    With `lazy`, a part that has no lines is left out.
    """

    def __init__(
        self,
        path: Path,
        separator: bytes = b"\t",
        compression: str | None = None,
        lazy: bool = False,
    ) -> None:
        super().__init__(path, "text", compression)
        self._wire = Wire(separator)
        self._lazy = lazy

    def exists(self) -> bool:
        """Return whether anything is at the path, even an empty folder."""
        if not is_url(self.path):
            return os.path.lexists(self.path)
        folder = RemoteFolder(self.path, overwrite=False)
        with folder.writing():
            return folder.entries() is not None

    def write_blocks(self, part: str, attempt: int, blocks: Iterable[Pairs]) -> tuple[Receipt, int]:
        """Stage one part. The receipt of one that is left out has no name."""
        import pyarrow as pa

        is_kept = not self._lazy

        def lines() -> Iterator[Pairs]:
            nonlocal is_kept
            for pairs in filter(len, blocks):
                is_kept = True
                yield Verbatim(self._wire.spell(pairs), pa.nulls(len(pairs)))

        receipt, size_bytes = super().write_blocks(re.sub("-[mr]-", "-", part), attempt, lines())
        return (receipt, size_bytes) if is_kept else (replace(receipt, name=""), 0)

    def finish(self, receipts: Sequence[Receipt], report_json: str) -> None:
        """Publish the parts that are kept."""
        super().finish([receipt for receipt in receipts if receipt.name], report_json)

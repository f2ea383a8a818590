"""Turns stored bytes into text, or says why that loses data."""

import codecs
import json
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from amr.model.errors import InputError, UsageError

START_BYTES = 512
_ONE_BYTE = ("ascii", "iso8859-", "cp125", "cp437", "cp85", "koi8-", "mac-roman")

# While transcoding, a bad byte becomes 0xFF, which is never UTF-8. Its line is then refused later,
# when its number is known.
codecs.register_error("amr.mark", lambda error: ("\udcff", error.end))


@dataclass(frozen=True)
class Encoding:
    """A file's encoding."""

    name: str = "utf-8"

    @classmethod
    def named(cls, name: str) -> "Encoding":
        """Return the encoding that a user asks for."""
        try:
            "a".encode(name)
        except (LookupError, TypeError, UnicodeError):
            raise UsageError(
                f'encoding={name!r} is not a text encoding, such as "utf-8" or "cp1252".'
            ) from None
        return cls(codecs.lookup(name).name.removesuffix("-sig"))

    @cached_property
    def transcoded(self) -> bool:
        """Whether the file is first turned into UTF-8, as a byte 0x0A may be half a character."""
        return self.name != "utf-8" and not self.name.startswith(_ONE_BYTE)

    @cached_property
    def of_blocks(self) -> str:
        """The encoding that blocks of lines are in."""
        return "utf-8" if self.transcoded else self.name

    def transcode(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Yield a whole file as UTF-8."""
        for text in codecs.iterdecode(pieces, self.name, "amr.mark"):
            yield text.encode("utf-8", "surrogateescape")

    def utf8(self, data: bytes) -> bytes:
        """Return a block as UTF-8, or raise `UnicodeDecodeError`."""
        if data.isascii():
            return data
        text = data.decode(self.of_blocks)
        return data if self.of_blocks == "utf-8" else text.encode()

    def refuse_utf16(self, data: bytes, name: str) -> None:
        """Refuse a file that starts as UTF-16 or UTF-32 does. Either may also be valid UTF-8."""
        if self.name != "utf-8" or b"\0" not in (head := data[:START_BYTES]):
            return
        # In alphabets from Latin to Arabic, every other byte is below 7. Stray NULs are anywhere.
        even, odd = (sum(byte < 7 for byte in head[at::2]) for at in (0, 1))
        if abs(even - odd) > max(1, len(head) // 5):
            bits = 32 if min(even, odd) > len(head) // 5 else 16
            likely = f"utf-{bits}-{'le' if odd > even else 'be'}"
            raise InputError(
                f"{name} is not utf-8 text: it starts with {head[:20]!r}.\n"
                f'Name the file\'s encoding, for example encoding="{likely}". '
                "If the NULs are data, read it with amr.text(path, encoding=None)."
            )

    def refusal(self, place: str, error: UnicodeDecodeError) -> InputError:
        """Return the error for a record with a bad byte."""
        near = bytes(error.object[max(error.start - 20, 0) : error.end + 20])
        # JSON's rule tells UTF-16 and UTF-32 by a byte order mark, or by where the zero bytes are.
        likely: str = json.detect_encoding(error.object)
        if likely.startswith("utf-8"):
            likely = "cp1252" if self.name == "utf-8" else "utf-8"
        advice = f'Name the file\'s encoding, for example encoding="{likely}".'
        if _is_binary(bytes(error.object[:1000]).decode(likely, "ignore")):
            advice = "It looks like binary data. Name only the text files, with a glob."
        return InputError(f"{place} is not {self.name} text, near {near!r}.\n{advice}")


def _is_binary(text: str) -> bool:
    """Whether it has more control or unassigned characters than text in any encoding would."""
    kinds = [unicodedata.category(mark) for mark in text if mark not in "\0\t\r\n\x1b"]
    return sum(kind in ("Cc", "Cn", "Co") for kind in kinds) > 2 + len(kinds) // 30

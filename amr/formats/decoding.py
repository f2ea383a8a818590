"""Text encodings: which can be cut at a line end as they are, and what a bad byte is called."""

import codecs
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from amr.model.errors import InputError, UsageError

_ONE_BYTE = ("ascii", "iso8859-", "cp125", "cp437", "cp85", "koi8-", "mac-roman")

# Turns into a byte that is never UTF-8, so that the line that holds it is the one refused.
codecs.register_error("amr.mark", lambda error: ("\udcff", error.end))


@dataclass(frozen=True)
class Encoding:
    """A file's encoding. One in which an ASCII byte may be half a character is `transcoded`."""

    name: str = "utf-8"

    @classmethod
    def named(cls, name: str) -> "Encoding":
        """Return the encoding that a user asks for."""
        try:
            "a".encode(name)
        except (LookupError, TypeError, UnicodeError):
            raise UsageError(
                f'encoding={name!r} is not a text encoding, such as "utf-8" or "latin-1".'
            ) from None
        return cls(codecs.lookup(name).name.removesuffix("-sig"))

    @property
    def transcoded(self) -> bool:
        """Whether a file must be turned into UTF-8, from its start, before it is cut in lines."""
        return self.name != "utf-8" and not self.name.startswith(_ONE_BYTE)

    @property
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

    def refusal(self, place: str, error: UnicodeDecodeError) -> InputError:
        """Return the error for a record with a bad byte."""
        near = bytes(error.object[max(error.start - 20, 0) : error.end + 20])
        return InputError(
            f"{place} is not {self.name} text, near {near!r}.\n"
            'Name the file\'s encoding, for example encoding="latin-1" or encoding="utf-16".'
        )

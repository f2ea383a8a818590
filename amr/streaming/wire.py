"""How pairs are written as lines, and read back, on one of a script's pipes."""

from dataclasses import dataclass
from typing import Self

from amr.formats.text.spelling import content, joined, plain_texts
from amr.model.columns import Column, Pairs
from amr.streaming.properties import Properties


@dataclass(frozen=True)
class Wire:
    """A separator, how many fields make the key, and whether lines are keys alone."""

    separator: bytes = b"\t"
    key_fields: int = 1
    key_only: bool = False
    fewer_fields: int | None = None
    """The key fields of a line that is too short for `key_fields`, if it is not all key."""

    @classmethod
    def of(cls, properties: Properties, pipe: str) -> Self:
        """Return the settings of a pipe, such as "map.output"."""
        kind = properties.text(f"stream.{pipe}", "text").lower()
        if kind not in ("text", "keyonlytext"):
            raise properties.refusal(f"stream.{pipe}", "is not supported. Use text or keyonlytext")
        return cls(
            properties.separator(f"stream.{pipe}.field.separator"),
            min(properties.number(f"stream.num.{pipe}.key.fields", 1, 1), 2**31),
            kind == "keyonlytext",
        )

    def spell(self, pairs: Pairs, end: bytes = b"") -> Column:
        """Return a line for each pair, as a column. A value of None gets no separator."""
        keys, values = plain_texts(pairs.keys).fill_null(b""), plain_texts(pairs.values)
        if self.key_only or values.null_count == len(values):
            return joined(keys, end)
        if values.null_count:
            return joined(keys, joined(self.separator, values).fill_null(b""), end)
        return joined(keys, self.separator, values, end)

    def write(self, pairs: Pairs) -> memoryview:
        """Return the bytes that a script reads."""
        return content(self.spell(pairs, b"\n"))

    def read(self, data: bytes) -> Pairs:
        """Return the pairs in whole lines that a script printed."""
        from amr.streaming.fields import keys_alone, keys_and_values

        if self.key_only:
            return Pairs(*keys_alone(data))
        return Pairs(*keys_and_values(data, self.separator, self.key_fields, self.fewer_fields))


def lines_of(column: Column) -> memoryview:
    """Return the bytes of a column with a line end after each item."""
    return content(joined(plain_texts(column).fill_null(b""), b"\n"))

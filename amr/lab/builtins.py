"""The jobs that the command line knows by name."""

from typing import Any

from amr.model.aggregators import Sum
from amr.model.job import Job


def _words(batch: Any) -> tuple[Any, int]:
    import pyarrow.compute as pc

    words = pc.utf8_split_whitespace(batch["line"]).flatten()
    return words.filter(pc.not_equal(words, "")), 1


wordcount = Job(map_batches=_words, reduce=Sum())
"""Counts the words between white space, as `str.split` finds them."""

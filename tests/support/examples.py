"""The jobs in examples/, loaded as the command line loads them."""

import sys
from pathlib import Path

from amr.cli.loading import load_job

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def example(name):
    """Return the job "file" or "file:name"."""
    file, colon, job = name.partition(":")
    before = sys.path[:]
    try:
        return load_job(f"{EXAMPLES / file}.py{colon}{job}", {})
    finally:
        sys.path[:] = before

"""Runs the `amr` command as a process of its own."""

import subprocess
import sys

AMR = [sys.executable, "-m", "amr"]


def amr(*words, **arguments):
    """Return the finished process, with its output as text."""
    arguments = {"capture_output": True, "text": True, "timeout": 60} | arguments
    if "input" not in arguments:
        arguments["stdin"] = subprocess.DEVNULL
    return subprocess.run([*AMR, *map(str, words)], check=False, **arguments)

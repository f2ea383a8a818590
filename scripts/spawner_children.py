"""Tells a spawner's workers from its spares, for the scripts and tests that look for leaks."""

from contextlib import suppress

import psutil


def workers_of(spawner):
    """Return the children that have begun to serve a run: each has mapped its crash note."""

    def serves(child):
        with suppress(psutil.NoSuchProcess):
            return any("/worker-" in mapping.path for mapping in child.memory_maps())

    return list(filter(serves, spawner.children()))

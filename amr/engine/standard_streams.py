"""Descriptors 0, 1 and 2."""

import os


def fill_standard_descriptors() -> None:
    """In a daemon that closed 0, 1 or 2, a socket could take the number and get what is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)

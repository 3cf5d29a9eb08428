"""Keeping freed memory for the next step."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc hands each freed tensor back to the system, and the next step pays a fault for every page.

    This lasts for the life of the process, which then holds on to at most 256 MB of freed memory.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_TRIM_THRESHOLD, 256 << 20)

"""How glibc treats the scratch space that XLA's CPU back end allocates anew for every step."""

import ctypes
import functools
import mmap
import platform
import threading
import time
from pathlib import Path

import jax

from diffnat_jax.arrays import round_up
from diffnat_jax.parallel.devices import installed_accelerator

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h
_TIDY_EVERY = 0.25  # seconds


@functools.cache
def keep_freed_memory() -> None:
    """Where there is only a CPU, spares each step the page faults. Call it before any other JAX.

    This affects the whole process, so only the commands ask for it.
    """
    several = jax.config.values["jax_num_cpu_devices"] > 1  # each has scratch of its own
    if platform.libc_ver()[0] != "glibc" or installed_accelerator() or several:
        return
    libc = ctypes.CDLL(None)
    for option, value in {_TRIM_THRESHOLD: -1, _MMAP_MAX: 0, _ARENA_MAX: 1}.items():
        libc.mallopt(option, value)
    threading.Thread(target=_tidy, args=(libc,), daemon=True).start()


def _resident_pages() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1])


def _tidy(libc: ctypes.CDLL) -> None:
    """An aligned block often does not fit the hole that it left, so such holes are given back.

    Only when the process has outgrown what it ever used, or the next step would fault them in.
    """
    libc.sbrk.restype = ctypes.c_size_t
    start, most_used = round_up(libc.sbrk(0), mmap.PAGESIZE), 0
    while True:
        time.sleep(_TIDY_EVERY)
        length = max(0, libc.sbrk(0) - start)
        libc.madvise(ctypes.c_void_p(start), ctypes.c_size_t(length), mmap.MADV_HUGEPAGE)
        if _resident_pages() > 1.2 * most_used:
            libc.malloc_trim(0)
            most_used = max(most_used, _resident_pages())

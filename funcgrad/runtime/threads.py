"""The memory that the thread pool's code shares, and the number of threads."""

from __future__ import annotations

import ctypes
import functools
import os
import sys

from ..compiler.emit.threads import MOST_WORKERS, POOL_BYTES, WORKERS_WANTED


def thread_count() -> int:
    """`FUNCGRAD_NUM_THREADS`, or else the number of CPUs that this process may use."""
    setting = os.environ.get("FUNCGRAD_NUM_THREADS", "").strip()
    if not setting:
        return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"FUNCGRAD_NUM_THREADS must be a whole number from 1 up, not {setting!r}")
    return int(setting)


@functools.cache
def pool_address() -> int:
    # Never freed: a worker may still be spinning on it while Python shuts down.
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
    address: int = allocate(("PyMem_RawMalloc", ctypes.pythonapi))(POOL_BYTES + 128)
    address += -address % 128

    def reset() -> None:
        ctypes.memset(address, 0, POOL_BYTES)
        wanted = min(thread_count() - 1, MOST_WORKERS)
        ctypes.c_int64.from_address(address + WORKERS_WANTED).value = wanted

    reset()
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)  # a child has none of the workers
    return address

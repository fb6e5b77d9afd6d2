"""The memory that the thread pool's code shares, and the number of threads."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from ..compiler.llvm.threads import MOST_WORKERS, POOL_BYTES, WORKERS_WANTED

_CGROUP, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")

_sharers: list[int] = []  # the threads that are inside `sharing_cpus`
_counting = threading.Lock()


def thread_count() -> int:
    """`FUNCGRAD_NUM_THREADS`, or else this process's share of the CPUs."""
    setting = os.environ.get("FUNCGRAD_NUM_THREADS", "").strip()
    if not setting:
        return 1 if _sharers else min([_usable_cpus(), *_limits_of_other_pools()])
    if not setting.isdecimal() or int(setting) < 1:
        raise ValueError(f"FUNCGRAD_NUM_THREADS must be a whole number from 1 up, not {setting!r}")
    return int(setting)


def _limits_of_other_pools() -> Iterator[int]:
    """joblib, Dask and batch systems set these to give each process its share."""
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        outermost = os.environ.get(name, "").partition(",")[0].strip()
        if outermost.isdecimal() and int(outermost):
            yield int(outermost)


def _usable_cpus() -> int:
    if sys.platform != "linux":
        return os.cpu_count() or 1
    # A container sees all its host's CPUs, and spinning on them would use up its quota.
    return min([len(os.sched_getaffinity(0)), *_quotas()])


def _quotas() -> Iterator[int]:
    """The CPUs that this process's cgroup allows, and each of the cgroups around it."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root, files = _CGROUP, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = _CGROUP / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            match " ".join(_read(root / folder / name) for name in files).split():
                case [quota, period] if quota.isdecimal():
                    yield math.ceil(int(quota) / int(period))


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


@functools.cache
def pool_address() -> int:
    # Never freed: a worker may still be spinning on it while Python shuts down.
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)
    address: int = allocate(("PyMem_RawMalloc", ctypes.pythonapi))(POOL_BYTES + 128)
    address += -address % 128

    def reset() -> None:
        ctypes.memset(address, 0, POOL_BYTES)
        _ask_for_workers(address)

    reset()
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=reset)  # a child has none of the workers
    return address


def _ask_for_workers(pool: int) -> None:
    wanted = min(thread_count() - 1, MOST_WORKERS)
    ctypes.c_int64.from_address(pool + WORKERS_WANTED).value = wanted


@contextlib.contextmanager
def sharing_cpus() -> Iterator[None]:
    """Keep kernels on one thread by default, inside a scheduler that fills the CPUs itself."""
    try:
        with _counting:
            _sharers.append(threading.get_ident())
            _ask_for_workers(pool_address())
        yield
    finally:
        with _counting:
            _sharers.remove(threading.get_ident())
            _ask_for_workers(pool_address())

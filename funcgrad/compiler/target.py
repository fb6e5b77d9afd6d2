"""What the processor that kernels are compiled for can do."""

from __future__ import annotations

import functools
import platform
from collections.abc import Callable
from typing import NamedTuple

CACHE_LINE = 64  # bytes. Buffers are aligned to it, which suits the widest vectors too.


class Target(NamedTuple):
    vector_bytes: int
    has_fma: bool
    has_avx512: bool


def is_x86() -> bool:
    return platform.machine().lower() in ("x86_64", "amd64")


@functools.cache
def host_target() -> Target:
    """The processor that Numba compiles for: the host, unless `NUMBA_CPU_NAME` says otherwise."""
    from numba.core import codegen, config

    host_features: Callable[[], str] = codegen.get_host_cpu_features
    listed = config.CPU_FEATURES  # type: ignore[attr-defined]
    features = (host_features() if listed is None else listed).split(",")
    has_avx512 = "+avx512f" in features and "+avx512dq" in features
    has_fma = "+fma" in features or platform.machine().lower() in ("arm64", "aarch64")
    return Target(64 if has_avx512 else 32 if "+avx2" in features else 16, has_fma, has_avx512)

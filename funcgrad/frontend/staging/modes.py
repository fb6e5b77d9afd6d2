"""What a transform needs to know of those around it, on this thread."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

is_jit_disabled = ContextVar(
    "is_jit_disabled",
    default=os.environ.get("FUNCGRAD_DISABLE_JIT", "").lower() not in ("", "0", "false", "no"),
)
is_tracing_for_jit = ContextVar("is_tracing_for_jit", default=False)
is_in_rule = ContextVar("is_in_rule", default=False)  # of a `custom_jvp` or a `custom_vjp`
is_in_jvp_rule = ContextVar("is_in_jvp_rule", default=False)


@contextlib.contextmanager
def setting(mode: ContextVar[bool], value: bool = True) -> Iterator[None]:
    token = mode.set(value)
    try:
        yield
    finally:
        mode.reset(token)

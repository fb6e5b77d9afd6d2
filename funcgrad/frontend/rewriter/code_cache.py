"""The rewritten copy of each code object, kept for as long as the original lives."""

from __future__ import annotations

import platform
import sys
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any

from ...lazy import importing
from ..guards.exposure import REWRITTEN
from ..tracer.errors import refusal

IS_SUPPORTED = sys.implementation.name == "cpython" and sys.version_info < (3, 16)

HOOKS: dict[str, Callable[..., Any]] = {}
"""By the names that `rewrite` uses. They rewrite the functions they meet, so `hooks` fills this."""

_copies: dict[int, CodeType] = {}  # by id, since code objects from different files can be equal


def is_rewritten(code: CodeType) -> bool:
    return id(code) in REWRITTEN


def rewritten_code(code: CodeType) -> CodeType:
    """The code with hooks in it, made once."""
    if is_rewritten(code):
        return code
    if id(code) not in _copies:
        if not IS_SUPPORTED:
            raise refusal(
                f"funcgrad cannot follow the bytecode of {sys.implementation.name} "
                f"{platform.python_version()}. Upgrade funcgrad, or use CPython 3.11 to 3.15."
            )
        with importing:
            from .rewrite import rewrite  # `bytecode` is slow to import

        copy = rewrite(code, HOOKS, rewritten_code)
        _copies[id(code)] = REWRITTEN[id(copy)] = copy
        weakref.finalize(code, _copies.pop, id(code), None).atexit = False
    return _copies[id(code)]

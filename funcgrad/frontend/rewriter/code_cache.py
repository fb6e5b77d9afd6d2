"""The rewritten copy of each code object, kept for as long as the original lives."""

from __future__ import annotations

import sys
import weakref
from types import CodeType

from ...lazy import importing

IS_SUPPORTED = sys.implementation.name == "cpython" and sys.version_info < (3, 15)

# By id, since code objects from different files can be equal. `None` marks a rewritten one.
_copies: dict[int, CodeType | None] = {}


def is_rewritten(code: CodeType) -> bool:
    return _copies.get(id(code), code) is None


def rewritten(code: CodeType) -> CodeType:
    """The code with hooks in it, made once."""
    if id(code) not in _copies:
        with importing:
            from .rewrite import rewrite  # its hooks come back here for the functions they meet

        copy = rewrite(code, rewritten)
        for key, value in ((copy, None), (code, copy)):
            _copies[id(key)] = value
            weakref.finalize(key, _copies.pop, id(key), None).atexit = False
    return _copies[id(code)] or code

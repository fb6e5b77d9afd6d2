"""What the objects of libraries hold, which code that is not rewritten reads."""

from __future__ import annotations

from collections import ChainMap, UserDict, UserList
from collections.abc import Iterable
from types import FunctionType
from typing import Any

import numpy as np

from ..rewriter.calls import is_library, is_users
from ..rewriter.reads import contents_of

# The way from a DataFrame or a Series to its arrays. The public ones copy, or cost microseconds.
_PANDAS_STATE = {"NDFrame": ["_mgr"], "BaseBlockManager": ["axes", "blocks"], "Block": ["values"]}


def held_by_library(wrapper: Any) -> list[Any]:
    """The callables that a library's wrapper may call, such as a function's own rules."""
    held: Iterable[Any]
    if isinstance(wrapper, FunctionType):
        held = [] if is_users(wrapper) else map(contents_of, wrapper.__closure__ or ())
    else:
        held = [*getattr(wrapper, "__dict__", {}).values()] if is_library(type(wrapper)) else []
    parts = (part for each in held for part in (each if type(each) is tuple else [each]))
    return list(filter(callable, parts))


def state_of(value: Any) -> list[str]:
    """The attributes in which a library's object keeps its numbers."""
    if isinstance(value, UserDict | UserList | ChainMap):
        return ["maps" if isinstance(value, ChainMap) else "data"]
    for kind in type(value).__mro__:
        package = kind.__module__.partition(".")[0]
        if package == "pandas" and kind.__name__ in _PANDAS_STATE:
            return _PANDAS_STATE[kind.__name__]
        if package in ("numpy", "scipy"):
            stored = getattr(value, "__dict__", {}).items()
            return [name for name, part in stored if isinstance(part, np.ndarray | float)]
    return []

"""What rewritten code runs in place of Python's operators."""

from __future__ import annotations

import operator
import re
from collections import deque
from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir import current_trace
from ..guards.accesses import note_exposed
from ..guards.live import as_live
from ..guards.superseded import require_sound
from ..tracer.array import TracedArray
from ..tracer.conversion import as_traced, destination, holds_tracer
from ..tracer.labelled import Labelled
from ..tracer.ownership import current, refresh, require_own, take_ownership
from ..tracer.sparse import as_traced_sparse, is_any_sparse, is_sparse, writable
from ..tracer.state import state
from ..tracer.text import TracedText, derived
from .calls import users_method
from .flow.lists import TracedList

NUMBERS = frozenset({float, int, bool, np.float64, np.int64, TracedArray})
_ARRAYS = (np.ndarray, np.generic)
_CHEAP = frozenset({"add", "sub", "mul", "truediv"})  # to repeat, as against comparing an operand
_FIELD = re.compile(r"%[-#0 +]*\d*(?:\.\d+)?[a-zA-Z%]")


def _on_live_arrays(function: Callable[..., Any], *operands: Any) -> list[Any]:
    """The result in a list of one, or nothing unless a kept program could compute it."""
    result = None if state.live is None else state.live.applied(function, *operands)
    return [] if result is None else [result]


def unary(value: Any, name: str) -> Any:
    if type(value) in NUMBERS:
        return getattr(operator, name)(value)
    if box := _on_live_arrays(getattr(operator, name), value):
        return take_ownership(box)
    if (method := users_method(value, f"__{name}__")) is None:
        note_exposed(value)
    return take_ownership([(method or getattr(operator, name))(value)])


def _by_users_methods(a: Any, b: Any, name: str, in_place: bool) -> Any:
    """Apply an operator as Python would, or give `NotImplemented` if no method is the user's."""
    attempts = [(a, f"__{name}__", b)]
    if type(a) is not type(b):
        overrides = isinstance(b, type(a))
        attempts.insert(0 if overrides else 1, (b, f"__r{name}__", a))
    if in_place:
        attempts.insert(0, (a, f"__i{name}__", b))
    if not any(users_method(owner, method) for owner, method, _ in attempts):
        return NotImplemented
    if isinstance(a, list | tuple | str) or (isinstance(a, TracedArray) and a.is_scalar):
        # These raise for an object that they do not know, so its own method goes first.
        attempts.sort(key=lambda attempt: users_method(*attempt[:2]) is None)
    for owner, method, other in attempts:
        function = users_method(owner, method)
        if function is None and (function := getattr(type(owner), method, None)) is not None:
            note_exposed(owner, other)
        if function is not None and (result := function(owner, other)) is not NotImplemented:
            return result
    return NotImplemented


def _interpolated(template: str, values: tuple[Any, ...]) -> str:
    """`template % values`, where a traced value shows as it would in an f-string."""
    if sum(field != "%%" for field in _FIELD.findall(template)) != len(values):
        return template % values
    remaining, pieces = iter(values), list(values)

    def fill(match: re.Match[str]) -> str:
        if (field := match.group()) == "%%":
            return "%"
        if isinstance(value := next(remaining), TracedArray):
            pieces.append(text := value.shown(lambda found: field % (found,)))
            return text
        return field % (value,)

    result: str = derived(_FIELD.sub(fill, template), pieces)
    return result


def _with_traced_sparse(a: Any, b: Any, in_place: str | None) -> tuple[Any, Any]:
    is_scaled = in_place in ("mul", "truediv") and not getattr(b, "ndim", 1)
    if is_sparse(a) and (is_scaled or (in_place in ("add", "sub") and a.format == "lil")):
        a = writable(a)
    elif in_place and isinstance(a, np.ndarray | TracedArray) and a.ndim:
        return destination(a), as_traced_sparse(b).toarray()
    return as_traced_sparse(a) if is_sparse(a) else a, as_traced_sparse(b) if is_sparse(b) else b


def _operator(name: str, *, in_place: bool) -> Callable[[Any, Any], Any]:
    plain = getattr(operator, f"__i{name}__" if in_place else f"__{name}__")

    def operate(a: Any, b: Any) -> Any:
        if type(a) in NUMBERS and type(b) in NUMBERS:
            return plain(a, b)
        a, b = current(a), current(b)
        if in_place and isinstance(a, list | deque) and type(b) is TracedList:
            b = b.unpacked()  # or its `__radd__` would go first, and make a new list
        if type(a) is TracedArray or (type(b) is TracedArray and not in_place):
            if state.live is not None and name != "matmul":
                a, b = state.live.recomputed(a), state.live.recomputed(b)
            a, b = as_live(a), as_live(b)
        elif name in _CHEAP and not in_place and (box := _on_live_arrays(plain, a, b)):
            return take_ownership(box)
        if not (users_method(a, f"__{name}__") or users_method(b, f"__r{name}__")):
            note_exposed(a, b)
            if not isinstance(a, list | tuple):  # which only moves references
                require_sound(a, b)
        if (is_any_sparse(a) or is_any_sparse(b)) and holds_tracer((a, b)):
            a, b = _with_traced_sparse(a, b, name if in_place else None)
        elif in_place and type(a) is np.ndarray and a.dtype != object and holds_tracer(b):
            a = destination(a)
        elif isinstance(a, Labelled) or (isinstance(b, Labelled) and isinstance(a, _ARRAYS)):
            pass  # as an array, it would lose its labels
        elif isinstance(a, _ARRAYS) and holds_tracer(b):
            b = as_traced(b)
        elif isinstance(b, np.ndarray) and holds_tracer(a):
            a = as_traced(a)
        elif in_place and isinstance(a, np.ndarray):
            require_own(a)
            result = plain(a, b)
            refresh(a)
            return result
        elif name == "mod" and isinstance(a, str):
            values = b if type(b) is tuple else (b,)
            if holds_tracer(b) or TracedText in map(type, values):
                return _interpolated(a, values)
            return derived(plain(a, b), ())
        elif current_trace() is not None:
            result = _by_users_methods(a, b, name, in_place)
            if result is not NotImplemented:
                return result
        return take_ownership([plain(a, b)])

    return operate


METHOD_NAMES = {
    "ADD": "add",
    "AND": "and",
    "FLOOR_DIVIDE": "floordiv",
    "LSHIFT": "lshift",
    "MATRIX_MULTIPLY": "matmul",
    "MULTIPLY": "mul",
    "OR": "or",
    "POWER": "pow",
    "REMAINDER": "mod",
    "RSHIFT": "rshift",
    "SUBTRACT": "sub",
    "TRUE_DIVIDE": "truediv",
    "XOR": "xor",
}
OPERATORS = {
    prefix + operation: _operator(name, in_place=bool(prefix))
    for operation, name in METHOD_NAMES.items()
    for prefix in ("", "INPLACE_")
}
"""By the name that the `bytecode` package gives to the argument of `BINARY_OP`."""

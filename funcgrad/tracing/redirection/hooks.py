"""What redirected code runs in place of Python's attributes, subscripts and operators."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from ...ir import TracingError, current_trace
from ..array import TracedArray, is_weak
from ..conversion import as_traced, destination, holds_tracer
from ..ownership import claim, current, is_own, refresh, require_own, stand_in
from ..registry import dispatch
from ..sparse import as_traced_sparse, is_sparse
from ..values import visible_value
from .calls import is_redirected, is_users, redirect
from .reads import ABSENT, CONTAINERS, is_record, watchers

_NUMBERS = frozenset({float, int, bool, np.float64, np.int64, TracedArray})
_ARRAYS = (np.ndarray, np.generic)
_FIELD = re.compile(r"%[-#0 +]*\d*(?:\.\d+)?[a-zA-Z%]")

callee = redirect


def callee_after(below: Any, value: Any) -> Any:
    """Redirect `value` if it is the callee, and not the first argument of `below`."""
    return redirect(value) if below is operator.call else value


def _users_method(value: Any, name: str) -> Callable[..., Any] | None:
    """The special method that the user's class defines, redirected."""
    for kind in type(value).__mro__:
        if (method := kind.__dict__.get(name)) is not None:
            return redirect(method) if is_redirected(method) else None
    return None


def loaded(value: Any) -> Any:
    """What a variable, an attribute or an item gives."""
    if type(value) in _NUMBERS:
        return value
    if isinstance(value, CONTAINERS) or is_record(value):
        for reads in watchers.active:
            reads.note_load(value)
    return current(value)


def read_global(value: Any, name: str) -> Any:
    for reads in watchers.active:
        namespace = sys._getframe(1).f_globals
        reads.globals.setdefault((id(namespace), name), (namespace, name, value))
    return loaded(value)


def write_global(value: Any, name: str) -> Any:
    """Note the old value, by which a guard tells that the function itself changes this one."""
    for reads in watchers.active:
        namespace = sys._getframe(1).f_globals
        old = namespace.get(name, ABSENT)
        reads.globals.setdefault((id(namespace), name), (namespace, name, old))
    return value


def read_attribute(owner: Any, name: str) -> Any:
    kind = type(owner)
    if kind is TracedArray or kind is np.ndarray:
        return getattr(owner, name)
    if kind is not ModuleType:
        member: Any = getattr(kind, name, None)
        if type(member) is property and is_users(member.fget):
            try:
                return redirect(member.fget)(owner)
            except AttributeError:
                if not hasattr(kind, "__getattr__"):
                    raise
                return owner.__getattr__(name)
        is_cache = type(member) is functools.cached_property and is_users(member.func)
        if is_cache and name not in vars(owner):
            vars(owner)[name] = redirect(member.func)(owner)
    value = ABSENT
    try:
        value = claim([getattr(owner, name)])
    finally:
        for reads in watchers.active:
            reads.note_attribute(owner, name, value)
    return loaded(value)


def write_attribute(value: Any, owner: Any, name: str) -> None:
    kind: Any = type(owner)
    member = getattr(kind, name, None)
    if (
        type(member) is property
        and is_users(member.fset)
        and kind.__setattr__ is object.__setattr__
    ):
        redirect(member.fset)(owner, value)
    else:
        for reads in watchers.active:  # as in `write_global`
            if (id(owner), name) not in reads.attributes:
                old = inspect.getattr_static(owner, name, ABSENT)
                reads.attributes[id(owner), name] = owner, name, old
        setattr(owner, name, value)


def read_item(container: Any, key: Any) -> Any:
    kind = type(container)
    if kind is TracedArray:
        return container[key]
    if (kind is list and type(key) is int) or (kind is dict and type(key) in (str, int)):
        for reads in watchers.active:
            reads.note_subscript(container, key)
    if kind is list or kind is tuple or kind is range:
        return _pick(container, key) if type(key) is TracedArray else loaded(container[key])
    if kind is np.flatiter:
        return claim([current(container.base).flat[key]])
    if isinstance(container, np.ndarray) and holds_tracer(key) and container.dtype != object:
        array = stand_in(container) if is_own(container) else container
        return dispatch(operator.getitem, array, key)
    if kind is not np.ndarray and (method := _users_method(container, "__getitem__")):
        return method(container, key)
    return loaded(claim([current(container)[key]]))


def _pick(items: Any, index: TracedArray) -> Any:
    """An item of a list. Numbers are looked up when the program runs, and so is what has to be."""
    if index.shape or index.dtype.kind == "f":
        return items[index]  # Python's own error
    if not items or not all(map(_is_number, items)):
        try:
            return current(items[index])
        except TracingError:
            with contextlib.suppress(TypeError, ValueError):  # the items do not form an array
                table = as_traced(items)
                table.buffer.is_argument = True  # a write to this copy would be lost
                return table[index]
            raise
    picked = as_traced(items)[index.astype(int)]
    picked.weak = all(map(is_weak, items))
    return picked


def _is_number(value: Any) -> bool:
    if isinstance(value, TracedArray):
        return value.is_scalar
    return isinstance(value, int | float | np.integer | np.floating | np.bool_)


def write_item(value: Any, container: Any, key: Any) -> None:
    container = current(container)
    array = container.base if isinstance(container, np.flatiter) else container
    if not isinstance(array, np.ndarray):
        (_users_method(container, "__setitem__") or operator.setitem)(container, key, value)
    elif array.dtype != object and holds_tracer((value, key, array)):
        traced = destination(array)
        (traced if array is container else traced.flat)[key] = value
    else:
        require_own(array)
        container[key] = value
        refresh(array)


def iterable(value: Any) -> Any:
    """What to loop over, so that the loop sees what its body writes."""
    if type(value) is np.ndarray and value.ndim and is_own(value):
        return (current(value)[k] for k in range(len(value)))
    if type(value) is np.flatiter and is_own(array := value.base):
        return (current(array)[index] for index in np.ndindex(array.shape))
    method = _users_method(value, "__iter__")
    return value if method is None else method(value)


def unary(value: Any, name: str) -> Any:
    if type(value) in _NUMBERS:
        return getattr(operator, name)(value)
    return claim([(_users_method(value, f"__{name}__") or getattr(operator, name))(value)])


def _by_users_methods(a: Any, b: Any, name: str, in_place: bool) -> Any:
    """Python's protocol for an operator, if a method of the user's takes part in it."""
    attempts = [(a, f"__{name}__", b)]
    if type(a) is not type(b):
        overrides = isinstance(b, type(a))
        attempts.insert(0 if overrides else 1, (b, f"__r{name}__", a))
    if in_place:
        attempts.insert(0, (a, f"__i{name}__", b))
    if not any(_users_method(owner, method) for owner, method, _ in attempts):
        return NotImplemented
    if isinstance(a, list | tuple | str) or (isinstance(a, TracedArray) and a.is_scalar):
        # These raise for an object that they do not know, so its own method goes first.
        attempts.sort(key=lambda attempt: _users_method(*attempt[:2]) is None)
    for owner, method, other in attempts:
        function = _users_method(owner, method) or getattr(type(owner), method, None)
        if function is not None and (result := function(owner, other)) is not NotImplemented:
            return result
    return NotImplemented


def _for_display(value: Any) -> Any:
    shown = visible_value(value.operand) if isinstance(value, TracedArray) else None
    return value if shown is None else shown[()]


def _interpolated(template: str, values: tuple[Any, ...]) -> str:
    """`template % values`, where a traced value shows as it would in an f-string."""
    shown = tuple(map(_for_display, values))
    if sum(field != "%%" for field in _FIELD.findall(template)) != len(shown):
        return template % shown
    remaining = iter(shown)

    def fill(match: re.Match[str]) -> str:
        if (field := match.group()) == "%%":
            return "%"
        if isinstance(value := next(remaining), TracedArray):
            return value.placeholder(lambda found: field % (found,))
        return field % (value,)

    return _FIELD.sub(fill, template)


def _operator(name: str, *, in_place: bool) -> Callable[[Any, Any], Any]:
    plain = getattr(operator, f"__i{name}__" if in_place else f"__{name}__")

    def operate(a: Any, b: Any) -> Any:
        if type(a) in _NUMBERS and type(b) in _NUMBERS:
            return plain(a, b)
        a, b = current(a), current(b)
        if in_place and type(a) is np.ndarray and a.dtype != object and holds_tracer(b):
            a = destination(a)
        elif isinstance(a, _ARRAYS) and holds_tracer(b):
            b = as_traced(b)
        elif isinstance(b, np.ndarray) and holds_tracer(a):
            a = as_traced(a)
        elif is_sparse(a) and holds_tracer(b):
            a = as_traced_sparse(a)
        elif is_sparse(b) and holds_tracer(a):
            b = as_traced_sparse(b)
        elif in_place and isinstance(a, np.ndarray):
            require_own(a)
            result = plain(a, b)
            refresh(a)
            return result
        elif name == "mod" and isinstance(a, str):
            if holds_tracer(b):
                return _interpolated(a, b if type(b) is tuple else (b,))
        elif current_trace() is not None:
            result = _by_users_methods(a, b, name, in_place)
            if result is not NotImplemented:
                return result
        return claim([plain(a, b)])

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

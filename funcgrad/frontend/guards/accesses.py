"""What the hooks tell the logs about each kind of instruction."""

from __future__ import annotations

import collections
import dataclasses
import functools
import itertools
from types import (
    BuiltinFunctionType,
    ClassMethodDescriptorType,
    FunctionType,
    MethodDescriptorType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from ... import tree
from ..tracer.ownership import root_of
from ..tracer.state import state
from .exposure import INERT, expose, expose_members
from .libraries import has_hidden_state, is_library, is_users
from .log import APPENDS, Log
from .places import ABSENT, CONTAINERS, class_member, namespace_of, slots_of, stored

PLAIN_COLLECTIONS = frozenset(
    {*CONTAINERS, tuple, frozenset, collections.OrderedDict, collections.defaultdict}
)
_TRUTH = ("__bool__", "__len__")  # Python calls these with no hook
_LAYOUT = frozenset("T dtype itemsize mT nbytes ndim real shape size strides".split())
_ONLY_BIND = (
    *(FunctionType, BuiltinFunctionType, staticmethod, classmethod),
    *(MethodDescriptorType, ClassMethodDescriptorType, WrapperDescriptorType),
    type(collections.namedtuple("Pair", "first").first),  # type: ignore[attr-defined]
)
_LAZY = frozenset(
    "dict_items dict_keys dict_values enumerate filter generator map reversed zip".split()
)


def note_exposed(*values: Any) -> None:
    """Code without hooks is about to work on the values."""
    for log in state.logs:
        expose(log, *values)


def note_load(value: Any) -> None:
    """A variable, an attribute, an item or a call has given this value."""
    if type(value) is np.ndarray and state.live is not None:
        state.live.note_load(value)
    for log in state.logs:
        if id(value) in log.outside:
            log.note_load(value)
            _note_outside(log, value)
        elif type(value) is np.ndarray and (value.size == 1 or log.unhooked_calls):
            log.note_elements(value)  # a view that `if` can test, or that a library may be given


def _note_outside(log: Log, value: Any) -> None:
    kind = type(value)
    if kind is ModuleType or kind is FunctionType or isinstance(value, type):
        return
    if log.unhooked_calls or (kind is not np.ndarray and isinstance(value, np.ndarray)):
        expose(log, value)
    elif kind is not np.ndarray and kind not in PLAIN_COLLECTIONS:
        tests = [name for name in _TRUTH if hasattr(kind, name)]
        if tests and is_users(getattr(kind, tests[0])):
            expose_members(log, value, tests[0])
        elif tests and not isinstance(value, (*CONTAINERS, tuple)):
            expose(log, value)


def note_attribute(owner: Any, name: str) -> None:
    """An attribute is about to be read, by Python or by a rewritten property."""
    kind, logs = type(owner), state.logs
    if kind is np.ndarray:
        if name not in _LAYOUT and not callable(getattr(kind, name, None)):
            note_exposed(owner)
        return
    if kind is super:
        later = classes_after(owner)
        for log, base in itertools.product(logs, later):
            log.note_attribute(base, name)
        if _is_computed(class_member(later, name)):
            note_exposed(owner.__self__, class_member(later, name))
        return
    for log in logs:
        if name in APPENDS and kind in (list, collections.deque):
            log.note_part(owner)
        elif name == "__dict__" and not isinstance(owner, type):
            log.note_namespace(owner)
        log.note_attribute(owner, name)
    if name in ("__class__", "__dict__") or kind.__module__.startswith("funcgrad"):
        return
    member = stored(owner, name)
    if kind is ModuleType:
        if member is ABSENT and not is_library(owner):
            note_exposed(vars(owner).get("__getattr__"))
    elif member is ABSENT and not isinstance(owner, type):
        fallback = getattr(kind, "__getattr__", None)
        is_hidden = has_hidden_state(kind) and not isinstance(owner, (*CONTAINERS, tuple))
        if (fallback is not None and not is_users(fallback)) or is_hidden:
            note_exposed(owner)
    elif name not in namespace_of(owner) and _is_computed(member):
        note_exposed(owner, None if is_library(kind) else member)
    if is_users(kind.__getattribute__):
        note_exposed(owner)


def classes_after(proxy: Any) -> tuple[type, ...]:
    """Where the result of `super()` looks for attributes."""
    classes: tuple[type, ...] = proxy.__self_class__.__mro__
    return classes[classes.index(proxy.__thisclass__) + 1 :]


def _is_computed(member: Any) -> bool:
    """Whether a class's member runs code without hooks when it is read."""
    kind = type(member)
    if kind is property or kind is functools.cached_property:
        return not is_users(member.fget if kind is property else member.func)
    is_method = isinstance(member, _ONLY_BIND) or (callable(member) and is_library(kind))
    return hasattr(kind, "__get__") and not is_method


def note_subscript(container: Any, key: Any) -> None:
    """An item of a container is about to be read by Python itself."""
    kind = type(container)
    if (kind is list and type(key) is int) or (kind is dict and type(key) in (str, int)):
        for log in state.logs:
            log.note_part(container, key)
    elif kind in PLAIN_COLLECTIONS or kind is np.ndarray or isinstance(container, tuple):
        note_exposed(key)
    else:
        note_exposed(container, key)


def note_store(container: Any, key: Any, value: Any) -> None:
    """An item is about to be written by Python itself, or by a library."""
    note_subscript(container, key)
    if type(container) not in PLAIN_COLLECTIONS or type(key) is slice:
        note_exposed(value)


def note_derived(array: np.ndarray[Any, Any], result: Any) -> None:
    """An operation on an array has given this. Unless that is a view, it used the values."""
    if not (type(result) is np.ndarray and root_of(result) is root_of(array)):
        for log in state.logs:
            log.note_elements(array)


def note_iterated(value: Any) -> None:
    """Python is about to take items from the value, but not to look into them."""
    kind = type(value)
    if kind in INERT:
        return
    is_lazy = kind.__module__.startswith(("itertools", "funcgrad.")) or (
        kind.__module__ == "builtins" and (kind.__name__ in _LAZY or "iterator" in kind.__name__)
    )
    for log in state.logs:
        if kind in PLAIN_COLLECTIONS or (isinstance(value, tuple) and hasattr(kind, "_fields")):
            if id(value) in log.outside and isinstance(value, CONTAINERS):
                log.contents(value).is_whole = True
        elif (
            not is_lazy or id(value) in log.outside
        ):  # else its sources were noted when it was made
            expose(log, value)


def note_tree(value: Any) -> None:
    """`funcgrad.tree` is about to take the value apart. `to_operand` reports its arrays."""
    logs, seen = [log for log in state.logs if log.follows_calls], set()

    def visit(node: Any) -> bool:
        is_flat = isinstance(node, list | tuple) and INERT.issuperset(map(type, node))
        if id(node) in seen:
            return True
        seen.add(id(node))
        for log in logs:
            if dataclasses.is_dataclass(node):
                for name in [*namespace_of(node), *slots_of(type(node))]:
                    log.note_attribute(node, name)
            elif id(node) in log.outside and isinstance(node, CONTAINERS):
                log.contents(node).is_whole = True
            elif not isinstance(node, (*CONTAINERS, tuple)) and not is_library(type(node)):
                expose(log, node)
        return is_flat

    if logs:
        for leaf in tree.leaves(value, visit):
            if type(leaf) is not np.ndarray and _is_array_like(leaf):
                note_exposed(leaf)


def _is_array_like(leaf: Any) -> bool:
    return hasattr(type(leaf), "__array__") or hasattr(type(leaf), "toarray")

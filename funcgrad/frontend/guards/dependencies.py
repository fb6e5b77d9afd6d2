"""Choosing what a guard watches: those places that a trace read, and did not make or write."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import keyword
from collections import defaultdict, deque
from collections.abc import Hashable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from ..rewriter.calls import is_library, is_users
from ..rewriter.code_cache import is_rewritten
from ..rewriter.reads import ABSENT, CONTAINERS, Reads, contents_of, is_record
from ..tracer.array import TracedArray
from ..tracer.ownership import current
from .conditions import (
    MOST_ITEMS,
    Condition,
    Guard,
    compiled,
    holding,
    is_same,
    same_contents,
    same_items,
)
from .libraries import held_by_library, state_of
from .unseen import add_unseen

_IMMUTABLE = (float, int, complex, str, bytes, range, type(None), np.generic, np.dtype, np.ufunc)
_NAMED_ITEMS = 8  # a container with more is tested in a loop


def guard_for(reads: Reads, roots: Mapping[str, Any]) -> Guard:
    """The guard of a trace that has just ended. `roots` has its function and static arguments."""
    walk = _walked(reads, roots)
    if add_unseen(reads, walk.reached.values()):
        walk = _walked(reads, roots)
    for guard in reads.inherited.values():
        is_intact = guard.holds()
        for key, condition in guard.conditions.items():
            if key not in walk.written and (is_intact or compiled([condition])()):
                walk.conditions.setdefault(key, condition)
    return Guard(walk.conditions)


def _walked(reads: Reads, roots: Mapping[str, Any]) -> _Walk:
    walk = _Walk(reads)
    for name, root in [*roots.items(), *reads.cached]:
        walk.reach(name, root)
    for function in reads.functions.values():
        if not is_rewritten(function.__code__):  # else traced code made it
            walk.reach(function.__name__, function)
    for namespace, name, first in reads.globals.values():
        now = namespace.get(name, ABSENT)
        if now is not ABSENT:  # else it is a builtin
            walk.watch(name, (id(namespace), name), "{0}[{1}]", (namespace, name), first, now)
    walk.complete()
    return walk


class _Walk:
    """Walks from the roots along what was read. Objects that the trace made are not reached."""

    def __init__(self, reads: Reads) -> None:
        self.reads = reads
        self.conditions: dict[Hashable, Condition] = {}
        self.written: set[Hashable] = set()
        self._attributes: dict[int, dict[str, Any]] = defaultdict(dict)
        for owner, name, first in reads.attributes.values():
            self._attributes[id(owner)][name] = first
        self.reached: dict[int, Any] = {}
        self._queue: deque[tuple[str, Any]] = deque()

    def reach(self, name: str, value: Any) -> None:
        is_plain = type(value) in _IMMUTABLE or isinstance(value, np.generic | np.dtype)
        if not is_plain and value is not ABSENT and id(value) not in self.reached:
            self.reached[id(value)] = value
            self._queue.append((name, value))

    def watch(
        self, name: str, key: Hashable, place: str, objects: Sequence[Any], first: Any, now: Any
    ) -> None:
        """Guard a place, unless the trace overwrote it. A cache that it filled is guarded."""
        is_filled = (first is ABSENT or first is None) and not isinstance(now, TracedArray)
        if is_same(first, now) or is_filled:
            self.conditions[key] = holding(name, place, objects, now)
        else:
            self.written.add(key)
        if not isinstance(now, TracedArray) or first is now:
            self.reach(name, now)

    def complete(self) -> None:
        while self._queue:
            self._visit(*self._queue.popleft())

    def _visit(self, name: str, value: Any) -> None:
        traced = current(value)
        if isinstance(traced, TracedArray):
            if traced.is_live:  # it belongs to an enclosing trace, and ends with that
                self.conditions[id(value), None] = Condition(name, "False", ())
            return
        if isinstance(value, np.ndarray):
            self.conditions[id(value), None] = same_contents(name, np.asarray(value))
            if value.dtype == object and value.size <= MOST_ITEMS:
                self.reach(name, tuple(value.flat))
            return
        if is_library(value):
            return
        if isinstance(value, CONTAINERS):
            self._visit_container(name, value)
        elif isinstance(value, tuple | frozenset):
            for k, item in enumerate(value):
                self.reach(f"{name}[{k}]", item)
        elif callable(value):
            self._visit_callable(name, value)
        attributes = self._attributes.get(id(value), {})
        state = state_of(value)
        if is_record(value) and not self.reads.is_read_in_part(value):
            state = [field.name for field in dataclasses.fields(value)]
        for attribute in state:
            attributes.setdefault(attribute, getattr(value, attribute, ABSENT))
        for attribute, first in attributes.items():
            self._watch_attribute(f"{name}.{attribute}", value, attribute, first)

    def _visit_callable(self, name: str, value: Any) -> None:
        if isinstance(value, MethodType | BuiltinFunctionType):
            self.reach("self" if type(value) is MethodType else name, value.__self__)
            self.reach(name, getattr(value, "__func__", None))
        elif isinstance(value, functools.partial):
            self.reach(name, value.func)
            self.reach(f"{name}.args", value.args)
            self.reach(f"{name}.keywords", value.keywords)
        elif not isinstance(value, type):
            self.reach(name, inspect.getattr_static(value, "__wrapped__", None))
            for part in held_by_library(value):
                self.reach(name, part)
        if not isinstance(value, FunctionType) or id(value) not in self.reads.functions:
            return
        for variable, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            first, now = self.reads.cells[id(cell)][1], contents_of(cell)
            if now is not ABSENT and variable != "__class__":
                self.watch(variable, id(cell), "{0}.cell_contents", [cell], first, now)
        parts = ["__defaults__", "__kwdefaults__"]
        if "<" not in value.__qualname__:  # a notebook's reloading of a module replaces code
            parts.append("__code__")
        for part in parts:
            if (now := getattr(value, part)) is not None:
                self.watch(f"{name}.{part}", (id(value), part), f"{{0}}.{part}", [value], now, now)

    def _watch_attribute(self, name: str, owner: Any, attribute: str, first: Any) -> None:
        key, now = (id(owner), attribute), _attribute(owner, attribute)
        is_spelled = attribute.isidentifier() and not keyword.iskeyword(attribute)
        place, objects = f"{{0}}.{attribute}", [owner]
        if now is ABSENT or not is_spelled:
            place, objects = "getattr({0}, {1}, {2})", [owner, attribute, ABSENT]
        stored = inspect.getattr_static(owner, attribute, ABSENT)
        if now is first or now is stored or isinstance(stored, MemberDescriptorType):
            self.watch(name, key, place, objects, first, now)
        elif isinstance(now, MethodType):  # each reading binds it anew
            self.reach(name, now)
            if now == first and (is_users(now.__func__) or not is_library(type(owner))):
                template = f"{place} == {{{len(objects)}}}"
                self.conditions[key] = Condition(name, template, (*objects, now))
        elif isinstance(now, functools.partial):  # as a jitted method is
            self.reach(name, now)
            self._watch_attribute(name, type(owner), attribute, stored)
            if isinstance(namespace := getattr(owner, "__dict__", None), dict):
                self.conditions[key] = Condition(name, "{0} not in {1}", (attribute, namespace))
        elif stored is ABSENT and is_same(first, now):
            self.watch(name, key, place, objects, first, now)

    def _visit_container(self, name: str, container: Any) -> None:
        is_dict, seen = isinstance(container, dict), self.reads.containers.get(id(container))
        now = dict(dict.items(container)) if is_dict else dict(enumerate(container))
        first = now if seen is None else seen[1] if is_dict else dict(enumerate(seen[1]))
        subscripts = self.reads.subscripts.get(id(container), set())
        is_intact = first.keys() == now.keys() and all(is_same(first[k], now[k]) for k in now)
        if len(first) != len(now) and not is_dict:
            self.written.add((id(container), None))
            return  # the function appends to it, as to a log

        keys: Any = now
        in_part = self.reads.is_read_in_part(container)
        if in_part:
            keys = subscripts
        elif not is_intact:
            self.written.add((id(container), None))
            keys = now if is_dict or type(container) is list else []
        elif len(now) > _NAMED_ITEMS or type(container) is not list:
            keys = subscripts if len(now) > _NAMED_ITEMS else now if is_dict else []
            for key, item in now.items():
                self.reach(f"{name}[{key!r}]", item)
        for key in keys:
            place, objects = "{0}[{1}]", [container, key]
            if is_dict and (type(container) is not dict or key not in now):
                place, objects = "dict.get({0}, {1}, {2})", [container, key, ABSENT]
            at = key if is_dict or key >= 0 else key + len(now)
            values = first.get(at, ABSENT), now.get(at, ABSENT)
            self.watch(f"{name}[{key!r}]", (id(container), (key,)), place, objects, *values)
        if is_intact and not in_part:
            length = Condition(name, f"len({{0}}) == {len(now)}", (container,))
            whole = length if keys is now else same_items(name, container)
            self.conditions[id(container), None] = whole


def _attribute(owner: Any, name: str) -> Any:
    try:
        return getattr(owner, name)
    except Exception:  # a property may raise anything
        return ABSENT

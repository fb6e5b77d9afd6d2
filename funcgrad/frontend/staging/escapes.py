"""Traced values that a function left in objects that outlive it, and their return to numbers."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ...ir import Operand, Trace
from ..guards.log import ATOMS, Effect, Log
from ..guards.places import Contents, Place, contents_of, namespace_of, slots_of, stored
from ..tracer import TracedArray, from_operand, is_weak, to_operand
from ..tracer.errors import refusal
from ..tracer.labelled import Labelled, PackedItems
from ..tracer.ownership import array_behind, release, root_of, written_by
from ..tracer.sparse import TracedSparse
from .boundary import separate

_TRACED = (TracedArray, Labelled, TracedSparse)


class Escapes:
    """Found at the end of a trace. Then either `deliver` or `discard` must be called."""

    def __init__(self, log: Log, trace: Trace) -> None:
        self._log, self._trace, self._places = log, trace, log.changes()
        self._written = written_by(trace)  # plain arrays that were given traced values
        self._found: dict[int, Any] = {}
        self.effect: Effect | None = None  # if any of them is in an outside object
        self.names: set[str] = set()  # of all such places
        for place in self._places:
            self._substitute(place, functools.partial(self._collect, place))
        leaves, self._template = separate(list(self._found.values()))
        self._weak = [is_weak(leaf) for leaf in leaves]
        self.operands: list[Operand] = [*map(to_operand, leaves), *(x for _, x in self._written)]

    def _collect(self, place: Place, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            if is_escape := any(root_of(value) is root for root, _ in self._written):
                to_operand(value)  # which refuses if its contents are in doubt
        elif is_escape := any(map(self._is_ours, separate(value)[0])):
            self._found[id(value)] = value
        if is_escape:
            self.names.add(place.name)
            self.effect = self.effect or Effect(
                place.source, f"stores a traced value in {place.name}"
            )
        return value

    def _is_ours(self, leaf: Any) -> bool:
        """Whether it is a traced array that ends with the trace."""
        if not isinstance(leaf, TracedArray) or not leaf.is_live:
            return False
        maker = leaf.storage.trace
        is_outers = maker is not None and maker is not self._trace and maker.is_active
        return not is_outers or bool(leaf.view and leaf.view.pinned)

    def deliver(self, values: Sequence[Operand]) -> None:
        """Put values for the `operands` in their place, as the caller's code would see them."""
        count = len(self._weak)
        arrays = self._template.fill(map(_as_given, values[:count], self._weak))
        plain = dict(zip(self._found, arrays, strict=True))
        for key, traced in self._found.items():
            if (array := array_behind(traced)) is not None:
                plain[key] = array  # so that it still shares its memory
        for (root, _), value in zip(self._written, values[count:], strict=True):
            release(root, value)
        for place in self._places:
            self._substitute(place, lambda value: plain.get(id(value), value))

    def discard(self) -> None:
        """There will be no values, so go back to what was there before."""
        for root, _ in self._written:
            release(root, None)
        if self.effect is not None:
            self._log.undo()

    def _substitute(self, place: Place, replace: Callable[[Any], Any]) -> None:
        """Apply `replace` to each array that the place leads to through objects that are new."""
        pending: list[Any] = []
        seen: dict[int, Any] = {}

        def visit(value: Any) -> Any:
            if type(value) in ATOMS or id(value) in self._log.outside:
                return value
            if isinstance(value, PackedItems):
                raise refusal(f"{place.name} keeps a list that a loop filled. Keep np.array of it.")
            if isinstance(value, _TRACED) or (type(value) is np.ndarray and value.dtype != object):
                return replace(value)
            if isinstance(value, tuple):
                items = list(map(visit, value))
                is_intact = all(new is old for new, old in zip(items, value, strict=True))
                return value if is_intact else tuple.__new__(type(value), items)
            if id(value) not in seen:
                pending.append(seen.setdefault(id(value), value))
            return value

        if isinstance(place, Contents):
            pending.append(place.container)
        elif (new := visit(old := place.read())) is not old:
            place.write(new)
        while pending:
            _replace_parts(pending.pop(), visit)


def _as_given(value: Operand, weak: bool) -> Any:
    given = from_operand(value, weak=weak, fresh=True)
    return given.item() if weak and isinstance(given, np.generic) else given


def _entries(holder: Any) -> list[tuple[Any, Any]]:
    if isinstance(holder, np.ndarray):
        return list(np.ndenumerate(holder)) if holder.dtype == object else []
    return list(dict.items(holder) if isinstance(holder, dict) else enumerate(holder))


def _replace_parts(holder: Any, visit: Callable[[Any], Any]) -> None:
    """Replace what a mutable object holds, without running any code of its class."""
    kind: Any = next((x for x in (dict, list, deque, np.ndarray) if isinstance(holder, x)), None)
    if kind is not None:
        for key, old in _entries(holder):
            if (new := visit(old)) is not old:
                kind.__setitem__(holder, key, new)
    if isinstance(holder, CellType):
        if (new := visit(old := contents_of(holder))) is not old:
            holder.cell_contents = new
    elif isinstance(holder, FunctionType):
        visit(holder.__closure__)
        holder.__defaults__ = visit(holder.__defaults__)
    elif isinstance(holder, MethodType):
        visit(holder.__self__)
    elif isinstance(holder, functools.partial):
        function, args, keywords = visit((holder.func, holder.args, holder.keywords))
        holder.__setstate__((function, args, keywords, vars(holder)))  # type: ignore[attr-defined]
    elif not isinstance(holder, type | ModuleType) and "funcgrad." not in type(holder).__module__:
        visit(namespace_of(holder) or None)
        for name in slots_of(type(holder)):
            if (new := visit(old := stored(holder, name))) is not old:
                object.__setattr__(holder, name, new)

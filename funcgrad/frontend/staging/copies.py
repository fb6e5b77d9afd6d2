"""The containers that a transform rebuilds for its function, as against the caller's own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ... import tree
from ...ir import Trace
from ..guards.conditions import are_same
from ..guards.log import ATOMS, Log
from ..guards.places import ABSENT, namespace_of, slots_of, stored
from ..tracer import TracedArray
from ..tracer.labelled import Labelled


def _items(node: Any) -> dict[Any, Any]:
    if isinstance(node, dict | list | tuple):
        return dict(node.items() if isinstance(node, dict) else enumerate(node))
    slots = {name: stored(node, name) for name in slots_of(type(node))}
    return namespace_of(node) | {name: x for name, x in slots.items() if x is not ABSENT}


class Copies:
    """Those that `jit` has made, whose changes belong to the originals."""

    def __init__(self, originals: Any, copies: Any) -> None:
        self._originals: dict[int, Any] = {}  # by the id of a copy, or of a tracer
        self._before: list[tuple[Any, dict[Any, Any]]] = []
        pending = [(originals, copies)]
        while pending:
            original, copy = pending.pop()
            self._originals[id(copy)] = original
            if original is not copy and type(original) is type(copy) and opened_once(copy)[1].kind:
                self._before.append((copy, items := _items(copy)))
                pending += [(x, items[key]) for key, x in _items(original).items() if key in items]

    def write_back(self, log: Log) -> None:
        """Do to the caller's containers what was done to the copies."""
        changed = [
            (copy, before, now)
            for copy, before in self._before
            if not (
                are_same(now := _items(copy), before) and are_same(now.values(), before.values())
            )
        ]
        for copy, before, now in changed:
            original = self._originals[id(copy)]
            given = {key: self._originals.get(id(x), x) for key, x in now.items()}
            log.mark(label := f"the {type(copy).__name__} that it is passed", original)
            log.note_unwatched(f"changes {label}")
            if isinstance(original, dict | list):
                log.contents(original).is_whole = True
                log.contents(original).write(given if isinstance(copy, dict) else given.values())
                continue
            for name in now | before:
                if now.get(name, ABSENT) is not before.get(name, ABSENT):
                    log.note_attribute(original, name, writing=True)
                    log.places[id(original), name].write(given.get(name, ABSENT))


def opened_once(node: Any) -> tuple[list[Any], tree.Structure]:
    """A container's children, and its structure with them as leaves."""
    return tree.flatten(node, lambda child: child is not node)


def mark_arguments(log: Log, trace: Trace, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    """Those containers are copies that hold an input of the trace. All else was there before."""
    named = [*((f"args[{k}]", x) for k, x in enumerate(args)), *kwargs.items()]
    while named:
        name, value = named.pop()
        if not _holds_input(value, trace):
            log.mark(name, value)
            continue
        children, structure = opened_once(value)
        if structure.kind is not None:
            named += zip(structure.paths(name), children, strict=True)


def _holds_input(value: Any, trace: Trace) -> bool:
    """Whether a tree has a tracer that was made for the trace. It may refer to itself."""
    seen: set[int] = set()

    def is_closed(node: Any) -> bool:
        is_flat = isinstance(node, list | tuple) and ATOMS.issuperset(map(type, node))
        was_seen = is_flat or id(node) in seen
        seen.add(id(node))
        return was_seen

    leaves = tree.leaves(value, is_closed)
    return any(isinstance(x, Labelled) or _is_made_for(x, trace) for x in leaves)


def _is_made_for(leaf: Any, trace: Trace) -> bool:
    return isinstance(leaf, TracedArray) and leaf.storage.trace is trace

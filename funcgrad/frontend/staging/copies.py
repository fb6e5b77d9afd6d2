"""The containers that `jit` rebuilds for its function, whose changes belong to the caller's."""

from __future__ import annotations

from typing import Any

from ... import tree
from ..guards.conditions import are_same
from ..guards.log import Log
from ..guards.places import ABSENT, namespace_of, slots_of, stored


def _items(node: Any) -> dict[Any, Any]:
    if isinstance(node, dict | list | tuple):
        return dict(node.items() if isinstance(node, dict) else enumerate(node))
    slots = {name: stored(node, name) for name in slots_of(type(node))}
    return namespace_of(node) | {name: x for name, x in slots.items() if x is not ABSENT}


class Copies:
    def __init__(self, originals: Any, copies: Any) -> None:
        self._originals: dict[int, Any] = {}  # by the id of a copy, or of a tracer
        self._before: list[tuple[Any, dict[Any, Any]]] = []
        pending = [(originals, copies)]
        while pending:
            original, copy = pending.pop()
            self._originals[id(copy)] = original
            if original is not copy and type(original) is type(copy) and _is_container(copy):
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


def _is_container(value: Any) -> bool:
    return tree.flatten(value, lambda child: child is not value)[1].kind is not None

"""A guard, and the Python expressions that it is made of."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..tracer.state import state

_VALUES = (float, int, complex, str, np.number, tuple)
_NAMED_ITEMS = 8  # a list with more is tested in a loop


class Condition(NamedTuple):
    name: str  # of what it watches, for the user
    template: str  # an expression with a field for each of the `objects`
    objects: tuple[Any, ...]

    def expression(self, known: Callable[[Any], str]) -> str:
        return self.template.format(*map(known, self.objects))


class Guard:
    """Conditions that hold for as long as tracing the function again would change nothing."""

    def __init__(self, conditions: Iterable[Condition]) -> None:
        distinct = {(each.template, *map(id, each.objects)): each for each in conditions}
        self.conditions = list(distinct.values())
        self.holds = _compiled(self.conditions)

    def expression(self, known: Callable[[Any], str]) -> str:
        """One expression, in which `known` names objects. If it raises, it does not hold."""
        return _all_of(self.conditions, known)

    def change(self) -> str | None:
        """The name of the first thing that has changed."""
        return next((each.name for each in self.conditions if not _compiled([each])()), None)

    def pass_on(self) -> None:
        """Say that the program is being used, so that an enclosing trace depends on all this."""
        for log in state.logs:
            log.inherited[id(self)] = self


def _all_of(conditions: Sequence[Condition], known: Callable[[Any], str]) -> str:
    return " and ".join(each.expression(known) for each in conditions) or "True"


def _compiled(conditions: Sequence[Condition]) -> Callable[[], bool]:
    scope: dict[str, Any] = {}

    def known(value: Any) -> str:
        scope[name := f"known{len(scope)}"] = value
        return name

    test = _all_of(conditions, known)
    source = f"def holds():\n try: return {test}\n except Exception: return False"
    exec(compile(source, f"{__file__} (generated)", "exec"), scope)
    holds: Callable[[], bool] = scope.pop("holds")  # a cycle would keep old objects alive
    return holds


def is_same(a: Any, b: Any) -> bool:
    """Identity, but numbers, strings and tuples that cannot be told apart are the same too."""
    if a is b or type(a) is not type(b) or not isinstance(a, _VALUES):
        return a is b
    if isinstance(a, tuple):
        return not hasattr(a, "__dict__") and are_same(a, b)
    if isinstance(a, int | str):
        return bool(a == b)
    return bool(a == b or a != a) and repr(a) == repr(b)  # 0.0 is not -0.0, but NaN is NaN


def are_same(items: Any, saved: Any) -> bool:
    """Whether two collections hold the same objects in the same order."""
    if len(items) != len(saved):
        return False
    return all(map(operator.is_, items, saved)) or all(map(is_same, items, saved))


def holding(name: str, place: str, objects: Sequence[Any], value: Any) -> Condition:
    """That the expression `place`, which has a field for each of `objects`, gives `value`."""
    expected, compare = f"{{{len(objects)}}}", f"{{{len(objects) + 1}}}"
    if isinstance(value, _VALUES):
        template = f"({place} is {expected} or {compare}({place}, {expected}))"
        return Condition(name, template, (*objects, value, is_same))
    return Condition(name, f"{place} is {expected}", (*objects, value))


def same_items(name: str, container: Any, saved: Any) -> list[Condition]:
    """That a container holds what its shallow copy does."""
    if type(container) is list and len(saved) <= _NAMED_ITEMS:
        items = (
            holding(f"{name}[{k}]", f"{{0}}[{k}]", [container], x) for k, x in enumerate(saved)
        )
        return [Condition(name, f"len({{0}}) == {len(saved)}", (container,)), *items]
    if not isinstance(saved, dict):
        return [Condition(name, "{1}({0}, {2})", (container, are_same, saved))]
    template = "{1}({0}.keys(), {2}) and {1}({0}.values(), {3})"
    return [Condition(name, template, (container, are_same, [*saved], [*saved.values()]))]

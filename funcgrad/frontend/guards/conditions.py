"""A guard, and the Python expressions that it is made of."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..tracer.state import state

MOST_BYTES, MOST_ITEMS = 8192, 1024  # what is larger is sampled
SAMPLE_SIZE = 48

_VALUES = (float, int, str, np.number)


class Condition(NamedTuple):
    name: str  # of what it watches, for the user
    template: str  # an expression with a field for each of the `objects`
    objects: tuple[Any, ...]

    def expression(self, known: Callable[[Any], str]) -> str:
        return self.template.format(*map(known, self.objects))


class Guard:
    """Conditions that hold for as long as tracing the function again would change nothing."""

    def __init__(self, conditions: Mapping[Hashable, Condition]) -> None:
        self.conditions = conditions  # by the place that each one watches
        self.holds = compiled(list(conditions.values()))

    def expression(self, known: Callable[[Any], str]) -> str:
        """One expression, in which `known` names objects. If it raises, it does not hold."""
        return _all_of(list(self.conditions.values()), known)

    def change(self) -> str | None:
        """The name of the first thing that has changed."""
        broken = (each.name for each in self.conditions.values() if not compiled([each])())
        return next(broken, None)

    def pass_on(self) -> None:
        """Say that the program is being used, so that an enclosing trace depends on all this."""
        for reads in state.reads:
            reads.inherited[id(self)] = self


def _all_of(conditions: Sequence[Condition], known: Callable[[Any], str]) -> str:
    return " and ".join(each.expression(known) for each in conditions) or "True"


def compiled(conditions: Sequence[Condition]) -> Callable[[], bool]:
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
    """Identity, but numbers and strings that cannot be told apart are the same too."""
    return a is b or (type(a) is type(b) and isinstance(a, _VALUES) and _is_equal(a, b))


def _is_equal(a: Any, b: Any) -> bool:
    return bool(a == b) and (a != 0 or repr(a) == repr(b))  # 0.0 is not -0.0


def holding(name: str, place: str, objects: Sequence[Any], value: Any) -> Condition:
    """That the expression `place`, which has a field for each of `objects`, gives `value`."""
    expected, compare = f"{{{len(objects)}}}", f"{{{len(objects) + 1}}}"
    if isinstance(value, _VALUES):
        template = f"({place} is {expected} or {compare}({place}, {expected}))"
        return Condition(name, template, (*objects, value, is_same))
    return Condition(name, f"{place} is {expected}", (*objects, value))


def same_items(name: str, container: Any) -> Condition:
    """That a container, in which order has not changed either, holds the same objects."""
    views = ["{0}", "{0}.values()"] if isinstance(container, dict) else ["{0}"]
    saved = [tuple(container), tuple(container.values()) if len(views) > 1 else ()]
    if isinstance(container, list) and len(container) > MOST_ITEMS:
        step = len(container) // SAMPLE_SIZE
        views, saved = [f"{{0}}[::{step}]"], [tuple(container[::step])]
    tests = [
        f"(all(map({{1}}, {view}, {{{k}}})) or all(map({{2}}, {view}, {{{k}}})))"
        for k, view in enumerate(views, 3)
    ]
    template = " and ".join([f"len({{0}}) == {len(container)}", *tests])
    return Condition(name, template, (container, operator.is_, is_same, *saved))


def same_contents(name: str, array: np.ndarray[Any, Any]) -> Condition:
    watched = array if array.nbytes <= MOST_BYTES else _sample(array)
    return Condition(name, "{0}() == {1}", (watched.tobytes, watched.tobytes()))


def _sample(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A view of a few elements from all over the array."""
    if array.flags.forc:
        step = max(1, array.size // SAMPLE_SIZE)
        while math.gcd(step, array.size) > 1:  # or it could keep to one column
            step += 1
        return array.ravel("K")[::step]
    count = math.ceil(SAMPLE_SIZE ** (1 / array.ndim))
    return array[tuple(slice(None, None, max(1, n // count)) for n in array.shape)]

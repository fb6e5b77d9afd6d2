"""Python's `is`, which no method can overload."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import tree
from ..tracer.array import TracedArray, choices_of
from ..tracer.choices import is_chosen, possible_types
from ..tracer.errors import refusal
from ..tracer.labelled import Labelled, is_labelled
from ..tracer.overrides import overrides
from ..tracer.paths import need_types
from ..tracer.state import state
from .code_cache import HOOKS
from .flow.forms import raw
from .flow.lists import FrozenList, is_copy
from .flow.values import is_immutable, parts_of

_SAME_IF_EQUAL = {bool, np.bool_, int}  # for ints, Python leaves it open


class Passed(NamedTuple):
    """The traced arguments of one call."""

    tracers: Sequence[TracedArray]
    is_same: Callable[[int, Any], bool]
    """Whether what the caller passed at a position is an object, or what it passed at an int."""


def _kinds(value: Any) -> frozenset[type]:
    if isinstance(value, np.ndarray | FrozenList):
        return frozenset([np.ndarray if isinstance(value, np.ndarray) else list])
    return possible_types(value)


def _is_rebuilt(value: Any) -> bool:
    """Whether a loop, a join or a traced index has given a copy in place of the object."""
    if is_immutable(value):
        return any(map(_is_rebuilt, (parts_of(value) or {}).values()))
    return is_chosen(value) or is_copy(value) or (isinstance(value, Labelled) and value.is_joined)


def _differ_in_shape(a: Any, b: Any) -> bool:
    shapes = [x.shape for x in (a, b) if type(x) in (np.ndarray, TracedArray)]
    return len(set(shapes)) == 2


def _may_be_one_argument(a: Any, b: Any) -> bool:
    """Whether two tables, or two containers, hold the same arguments."""
    if is_labelled(a) and is_labelled(b):
        is_passed = any(vars(x).get("is_argument") for x in (a, b))
        return is_passed and a.ndim == b.ndim and a.axes[0].equals(b.axes[0])
    if type(a) is not type(b) or tree.flatten(a, lambda node: node is not a)[1].kind is None:
        return False
    passed = {id(x) for call in state.passed for x in call.tracers}
    (ours, nesting), (theirs, other_nesting) = tree.flatten(a), tree.flatten(b)
    is_passed = not passed.isdisjoint(map(id, ours + theirs))
    return is_passed and nesting == other_nesting and all(map(identical, ours, theirs))


def identical(a: Any, b: Any) -> bool:
    """What `a is b` would be in the plain call."""
    if (a := raw(a)) is (b := raw(b)):
        return True
    if (kinds := _kinds(a)).isdisjoint(_kinds(b)) and not (is_labelled(a) and is_labelled(b)):
        return False
    if len(kinds | _kinds(b)) == 1 and kinds <= _SAME_IF_EQUAL and TracedArray in map(type, (a, b)):
        return bool(a == b)
    if (_is_rebuilt(a) or _is_rebuilt(b)) and not _differ_in_shape(a, b):
        need_types(choices_of(a).joins | choices_of(b).joins)
        raise refusal(
            "`is` cannot tell which object this is, since it depends on a traced value or on the "
            "step of a loop. Compare indices, or keep a flag."
        )
    if not (isinstance(a, TracedArray) or isinstance(b, TracedArray)):
        if state.passed and b is not None and _may_be_one_argument(a, b):
            raise refusal(
                "`is` cannot tell whether these were passed as one object, since containers and "
                "tables are rebuilt. Pass None or a flag to say so, or compare an array in them."
            )
        return False
    for depth, call in reversed(list(enumerate(state.passed))):
        k, j = (next((k for k, x in enumerate(call.tracers) if x is y), None) for y in (a, b))
        if k is None and j is not None:
            k, j, b = j, None, a
        if k is not None:
            if (
                j is None
                and isinstance(b, TracedArray)
                and b.storage.trace is call.tracers[k].storage.trace
            ):
                return False  # the function computed it
            with state.having(passed=state.passed[:depth]):
                return call.is_same(k, b if j is None else j)
    return False


def _distinct(a: Any, b: Any) -> bool:
    return not identical(a, b)


@overrides(id, when="called")
def _id(original: Callable[[Any], int], value: Any, /) -> int:
    """Arguments that were one object have one address."""
    others = (x for call in state.passed for x in call.tracers if not x.is_scalar)
    is_traced = isinstance(value, TracedArray)
    return original(next((x for x in others if is_traced and identical(x, value)), raw(value)))


overrides(operator.is_, when="called")(lambda _, a, b: identical(a, b))
overrides(operator.is_not, when="called")(lambda _, a, b: _distinct(a, b))
HOOKS.update({"is": identical, "is_not": _distinct})

"""What rewritten code calls at its loops and branches."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CellType, GeneratorType
from typing import Any

import numpy as np

from ...tracer.array import TracedArray
from ...tracer.conversion import from_operand
from ...tracer.operands import elementwise
from ...tracer.ownership import current
from ...tracer.paths import current_path
from ...tracer.unrolling import LoopNotes
from ...tracer.values import value_if_visible
from .driver import Fold, Frame
from .lists import TracedList
from .plan import Plan
from .states import State


@dataclass
class Folding:
    """A generator whose items are wanted only to be folded into a total."""

    frame: Any
    fold: Fold
    total: Any
    is_taken_over: bool = False


def truth(value: Any) -> Any:
    """`bool(value)`, which stays traced if the value is."""
    if isinstance(value := current(value), TracedList):
        value = value.length() > 0
    if not isinstance(value, TracedArray) or current_path() is None or type(value.size) is not int:
        return bool(value)
    if value.size != 1:
        return bool(value)  # for its error
    if value.weak and value.dtype == bool:
        return value
    number = value.reshape(()) if value.shape else value
    return from_operand((number if number.dtype == bool else number != 0).operand, weak=True)


def plain_if_visible(holds: Any) -> Any:
    is_visible = isinstance(holds, TracedArray) and value_if_visible(holds.operand) is not None
    return bool(holds) if is_visible else holds


def negation(value: Any) -> Any:
    if not isinstance(value := plain_if_visible(truth(value)), TracedArray):
        return not value
    return from_operand(elementwise(np.invert, value.operand), weak=True)


def is_traced(condition: Any) -> bool:
    return isinstance(condition, TracedArray) and current_path() is not None


def wants_loop(is_generator: bool) -> bool:
    """Whether to hand the frame over at the head of a loop."""
    if (path := current_path()) is None:
        return False
    folding = path.notes.folding
    return not is_generator or (folding is not None and folding.frame is sys._getframe(1))


def drive(block: int, slots: tuple[Any, ...], closure: tuple[CellType, ...], plan: Plan) -> Any:
    """Run the rest of the calling function."""
    caller, start, path = sys._getframe(1), State(block, slots), current_path()
    folding = None if path is None else path.notes.folding
    if folding is None or folding.frame is not caller:
        return Frame(plan, caller.f_globals, closure).finish(start)
    folding.is_taken_over = True
    start = start.moved(block, plan.total, folding.total)
    return Frame(plan, caller.f_globals, closure, folding.fold).finish(start)


def folded(items: Iterator[Any], fold: Fold, total: Any) -> Any:
    """Fold the items into the total. A generator's loops are then the function's own."""
    folding = Folding(items.gi_frame if type(items) is GeneratorType else None, fold, total)
    notes = path.notes if (path := current_path()) is not None else LoopNotes()
    outer, notes.folding = notes.folding, folding
    try:
        while True:
            try:
                item = next(items)
            except StopIteration as stop:
                return stop.value if folding.is_taken_over else folding.total
            folding.total, stops = fold(folding.total, current(item))
            if stops:
                return folding.total
    finally:
        notes.folding = outer


def append(item: Any, items: Any) -> None:
    """A step of a list comprehension."""
    current(items).append(item)


def special_method(owner: Any, name: str) -> Any:
    """The bound `__enter__` or `__exit__`."""
    method = getattr(type(owner), name, None)
    if method is None:
        kind = type(owner).__name__
        raise TypeError(f"'{kind}' object does not support the context manager protocol")
    return method.__get__(owner, type(owner))


_NAMED: list[Callable[..., Any]] = [
    truth,
    negation,
    is_traced,
    wants_loop,
    drive,
    append,
    special_method,
]
FLOW_HOOKS = {hook.__name__: hook for hook in _NAMED}

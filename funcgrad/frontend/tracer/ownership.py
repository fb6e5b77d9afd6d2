"""Plain ndarrays that the traced code made, and may therefore write to.

Such an array stays an ndarray until a traced value is written to it. From then on its contents
are in a `Buffer`, and `current` gives the traced array that stands for it, or for any view of it.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ... import tree
from ...ir import Operand, Trace, current_trace
from .array import TracedArray
from .buffer import Buffer
from .constants import Constant, to_constant
from .errors import refusal
from .strided import in_memory_order, view_into
from .views import Source, View

# By the id of an ndarray, for as long as it lives.
_makers: dict[int, Trace] = {}
_mirrors: dict[int, _Mirror] = {}
_stand_ins: dict[int, TracedArray] = {}
_pins: dict[int, list[tuple[str, Callable[[], Any]]]] = {}
_watched: dict[int, weakref.ref[Constant]] = {}

_HOLD_NO_ARRAYS = frozenset({float, int, bool, str, type(None), range, np.float64, TracedArray})
_FOLLOWED = ("funcgrad.", "scipy.sparse.")  # their objects look for what stands for an array
_DEEPEST = 6  # how far into a new container its arrays are looked for


def _watch(array: Constant) -> int:
    key, tables = id(array), (_makers, _mirrors, _stand_ins, _pins, _watched)
    if key not in _watched:
        _watched[key] = weakref.ref(array, lambda _: [table.pop(key, None) for table in tables])
    return key


def _root(array: Constant) -> Constant:
    """The array that holds the memory."""
    while True:
        base: Any = array.base
        if not isinstance(base, np.ndarray):
            base = getattr(base, "base", None)  # stride tricks put an object in between
            if not isinstance(base, np.ndarray):
                return array
        array = base


def claim(box: list[Any]) -> Any:
    """Unbox the result of an operation, and note as made here the arrays that only it holds.

    The box makes the count of references the same on every version of Python.
    """
    if type(box[0]) in _HOLD_NO_ARRAYS:
        return box[0]
    if sys.getrefcount(box[0]) == 2 and (trace := current_trace()) is not None:
        _claim(box[0], trace, _DEEPEST)
    return current(box[0])


def _claim(value: Any, trace: Trace, depth: int) -> None:
    if isinstance(value, np.ndarray):
        if value.flags.owndata:
            _makers[_watch(value)] = trace
        parts = [value.base]
    elif isinstance(value, list | tuple):
        parts = [part for part in value if type(part) not in _HOLD_NO_ARRAYS]
    elif isinstance(value, dict):
        parts = list(dict.values(value))
    elif type(value).__dictoffset__ and not callable(value):
        parts = list(object.__getattribute__(value, "__dict__").values())
    else:
        return
    for k in range(len(parts) if depth else 0):
        if sys.getrefcount(parts[k]) == 3:  # `value`, `parts` and the argument
            _claim(parts[k], trace, depth - 1)


def is_own(array: Constant) -> bool:
    """Whether the innermost trace made the array's memory."""
    return _makers.get(id(_root(array)), False) is current_trace()


def require_own(array: Constant) -> None:
    """Refuse a write that would outlive the trace, and happen only when it is traced."""
    if current_trace() is not None and not is_own(array):
        raise refusal(
            "this writes to a plain ndarray that the transformed function was given or captured. "
            "Work on a copy (a = a.copy()) and return it, or write a = a + x for a += x."
        )


def pin(array: Constant, reason: str, holder: Callable[[], Any] = object) -> None:
    """Refuse traced writes to the array, which would not be seen, until `holder()` is `None`."""
    _pins.setdefault(_watch(_root(array)), []).append((reason, holder))


def call_pinning(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a library, and pin those arguments that the object which it returns holds on to."""
    arrays = [x for x in (*args, *kwargs.values()) if type(x) is np.ndarray and is_own(x)]
    before = _reference_counts(arrays)
    result = function(*args, **kwargs)
    kind = type(result)
    is_followed = kind is np.ndarray or kind.__module__.startswith(_FOLLOWED)
    if arrays and kind.__weakrefoffset__ and not is_followed:
        for k, count in enumerate(_reference_counts(arrays)):
            if count > before[k]:
                reason = f"a {kind.__name__} holds. Give that a copy, or write before making it"
                pin(arrays[k], reason, weakref.ref(result))
    return result


def _reference_counts(arrays: list[Constant]) -> list[int]:
    return [sys.getrefcount(array) + sys.getrefcount(_root(array)) for array in arrays]


def contents(array: Constant) -> Constant:
    """A snapshot. One that repeats a single value, as `np.zeros` gives, takes no memory."""
    if array.size > 1 and array.dtype.kind in "biuf" and array.itemsize <= 8:
        bits = array.view(f"u{array.itemsize}")
        if bits.flat[0] == bits.flat[-1] and (bits == bits.flat[0]).all():
            return np.broadcast_to(to_constant(array.flat[0]), array.shape)
    return to_constant(array)


class _Mirror(Buffer):
    """The contents of an ndarray's memory. The first write here supersedes that memory."""

    __slots__ = ("is_written", "root")

    def __init__(self, root: Constant) -> None:
        super().__init__(contents(in_memory_order(root)))
        self.root, self.is_written = weakref.ref(root), False

    def replace(self, value: Operand) -> None:
        for reason, holder in _pins.get(id(self.root()), ()):
            if holder() is not None:
                raise refusal(f"a traced value cannot be written to an array that {reason}.")
        super().replace(value)
        if not self.is_written and (root := self.root()) is not None and root.flags.writeable:
            # Code that is not redirected must not find plausible numbers there.
            kind = root.dtype.kind
            root.fill(np.nan if kind == "f" else kind == "b" or np.iinfo(root.dtype).max)
        self.is_written = True


def refresh(array: Constant) -> None:
    """Show a plain write to the traced views of the array that was written to."""
    root = _root(array)
    if (mirror := _mirrors.get(id(root))) is not None and not mirror.is_written:
        mirror.value = contents(in_memory_order(root))


def stand_in(array: Constant) -> TracedArray:
    """The traced array that shares its contents with an ndarray that a trace made."""
    root = _root(array)
    refresh(root)
    if id(array) not in _stand_ins:
        if id(root) not in _mirrors:
            _mirrors[id(root)] = _Mirror(root)
        base = in_memory_order(root)
        view = view_into(base, array) if array.size else View.of(Source(array.shape))
        if view is None:
            raise refusal(
                "this view has a dtype or strides that cannot be followed once a traced value is "
                "written to its array. Take the view after the write, or work on a copy."
            )
        partial = None if view == View.of(Source(base.shape)) else view
        traced = TracedArray(_mirrors[id(root)], partial, readonly=not array.flags.writeable)
        _stand_ins[_watch(array)] = traced
    return _stand_ins[id(array)]


def current(value: Any) -> Any:
    """The value itself or, for an ndarray that was given a traced value, what stands for it."""
    if type(value) is np.ndarray and _mirrors:
        mirror = _mirrors.get(id(_root(value)))
        if mirror is not None and mirror.is_written:
            return stand_in(value)
    return value


def is_any_superseded() -> bool:
    return bool(_mirrors)


def with_current(value: Any) -> Any:
    """`current` for a tree, which is rebuilt only if a leaf changes."""
    if _mirrors and any(current(leaf) is not leaf for leaf in tree.leaves(value)):
        return tree.map(current, value)
    return value


def superseded() -> Iterator[tuple[int, TracedArray]]:
    """The ids of the ndarrays that live traced arrays stand for, with those."""
    for mirror in list(_mirrors.values()):
        root = mirror.root()
        if root is not None and mirror.is_written and mirror.trace and mirror.trace.is_active:
            yield id(root), stand_in(root)

"""Between what users' code handles and the operands of a program, with NumPy's promotion."""

from __future__ import annotations

from typing import Any

import numpy as np

from ... import primitives as p
from ... import tree
from ...ir import Operand, Var, current_trace, require_live
from .array import TracedArray, is_weak
from .constants import supported_dtype, to_constant
from .errors import refusal
from .fields import TracedFields
from .labelled import Labelled, is_labelled
from .mixed_numbers import converted
from .operands import elementwise
from .overrides import dispatch
from .ownership import contents, current, is_own, mirrored, require_own
from .sparse_types import SparseStandIn, is_sparse
from .state import state
from .storage import Storage

_PLAIN = frozenset({float, int, bool, complex, slice})


def to_operand(leaf: Any, *, snapshot: bool = True) -> Operand:
    """A traced array's current value, or anything array-like as a plain ndarray.

    With `snapshot`, later changes to a concrete array do not reach the operand.

    >>> to_operand([1, 2.5])
    array([1. , 2.5])
    """
    leaf = leaf.array() if isinstance(leaf, Labelled) else current(leaf)
    if isinstance(leaf, TracedArray):
        operand = leaf.operand
        if isinstance(operand, Var) and operand.trace is not current_trace():
            require_live(operand)
        return operand
    if isinstance(leaf, list | tuple) and holds_tracer(leaf):
        return to_operand(dispatch(np.stack, leaf))
    if isinstance(leaf, np.ndarray) and state.logs:
        if state.live is not None and state.live.takes(leaf):
            return state.live.operand(leaf)
        for log in state.logs:
            log.note_elements(leaf)
    elif isinstance(leaf, list | tuple) and not _PLAIN.issuperset(map(type, leaf)):
        for log in filter(lambda log: log.keeps, state.logs):
            for part in tree.leaves(leaf):
                if isinstance(part, np.ndarray):
                    log.note_elements(part)
    if snapshot and type(leaf) is np.ndarray and is_own(leaf):
        return contents(leaf)
    return to_constant(leaf, copy=snapshot)


def from_operand(
    operand: Operand, *, weak: bool = False, writable: bool = True, fresh: bool = False
) -> Any:
    """An operand as users' code sees it: traced inside a trace, and NumPy's own outside.

    The caller's arguments are not `writable`. A `fresh` ndarray shares no memory.

    >>> from_operand(np.array(2.0))
    np.float64(2.0)
    """
    if isinstance(operand, Var) or current_trace() is not None:
        array = TracedArray.holding(operand)
        array.weak, array.storage.is_argument = weak, not writable
        return array
    if not operand.shape:
        return operand[()]
    result = np.array(operand, order="C") if fresh else operand
    if not writable:
        result = result.view()
        result.flags.writeable = False
    return result


def holds_tracer(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not _PLAIN.issuperset(map(type, value)) and any(map(holds_tracer, value))
    if isinstance(current(value), TracedArray | Labelled | SparseStandIn | TracedFields):
        return True
    return is_sparse(value) and holds_tracer(vars(value).get("data"))


def as_traced(value: Any) -> TracedArray:
    """Anything array-like as a traced array, so that NumPy's functions dispatch on it."""
    value = value.array() if isinstance(value, Labelled) else current(value)
    if isinstance(value, TracedArray):
        return value
    array = TracedArray.holding(to_operand(value))
    array.weak = is_weak(value)
    array.storage.is_argument = isinstance(value, np.ndarray)
    return array


def unlabelled(value: Any) -> Any:
    """A Series or a DataFrame as the array that NumPy would make of it, and else the value."""
    return as_traced(value) if is_labelled(value) else value


def new_array(operand: Operand) -> TracedArray:
    """A new array, which is mutable at rank 0 too."""
    return TracedArray(Storage(operand))


def promotable(value: Any) -> Any:
    """A traced array or a Python scalar, whose value stays exact until its dtype is chosen."""
    return value if is_weak(value) else as_traced(value)


def result_dtype(*values: Any) -> np.dtype[Any]:
    """The dtype that promotable values have in common."""
    examples = [
        (x.dtype.type(0).item() if x.weak else x.dtype) if isinstance(x, TracedArray) else x
        for x in values
    ]
    return supported_dtype(np.result_type(*examples))


def operand_as(value: Any, dtype: np.dtype[Any]) -> Operand:
    """Anything array-like, cast to `dtype`. As in NumPy, a Python int has to fit."""
    if not isinstance(value, TracedArray) and is_weak(value):
        return np.array(value, dtype)
    operand = to_operand(value)
    if operand.dtype == dtype:
        return operand
    if is_weak(value) and operand.dtype.kind == "c" and dtype.kind not in "bc":
        raise TypeError(f"a Python complex cannot be converted to {dtype}. Take .real or abs.")
    if is_weak(value) and operand.dtype.kind == "i" and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        above = elementwise(np.greater_equal, operand, np.array(limits.min))
        below = elementwise(np.less_equal, operand, np.array(min(limits.max, 2**63 - 1)))
        fits = elementwise(np.bitwise_and, above, below)
        p.check(fits, OverflowError, f"Python integer out of bounds for {dtype}")
    return converted(value, operand, dtype)


def destination(out: Any) -> TracedArray:
    """An array that is about to be written to, which the trace must own."""
    out = current(out)
    if type(out) is np.ndarray and current_trace() is not None:
        require_own(out)
        out = mirrored(out)
    if not isinstance(out, TracedArray):
        raise refusal(
            f"a traced value cannot be written into this {type(out).__name__}. Write a = a + x "
            "for a += x, or make the array with np.zeros."
        )
    out.require_writable()
    return out


def deliver(result: TracedArray, out: Any) -> TracedArray:
    """Honour the `out` argument of a function that is not elementwise."""
    if out is None:
        return result
    target = destination(out[0] if isinstance(out, tuple) else out)
    if target.shape != result.shape:
        raise ValueError(f"out has shape {target.shape}, but the result has shape {result.shape}")
    if target.dtype != result.dtype:
        raise refusal(f"out must have the result's dtype, {result.dtype}. Assign to it instead.")
    target.assign(result.operand)
    return target

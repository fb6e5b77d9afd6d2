"""What a join needs to know about each kind of value that a variable can hold."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ....ir import ArrayType, Operand, TracingError, Var, current_trace
from ...bounded import Bounded
from ...guards.libraries import is_library
from ...tracer.array import TracedArray
from ...tracer.constants import supported_dtype
from ...tracer.conversion import as_traced
from ...tracer.fields import TracedFields
from ...tracer.labelled import Labelled, TableContents
from ...tracer.ownership import is_own, mirror_of, mirrored
from ...tracer.paths import current_path
from ...tracer.regions import Place
from ...tracer.sparse import TracedSparse
from ...tracer.state import state as trace_state
from ...tracer.storage import Storage
from .iterators import Walk
from .plan import Raised, Unbound
from .states import Logged, State

_BY_VALUE = (int, str, bytes, range, Raised, Unbound, np.integer, np.bool_)
_BY_TEXT = (float, complex, np.inexact)  # which tells the zeros apart, and makes NaN equal


def is_same(a: Any, b: Any) -> bool:
    if a is b or type(a) is not type(b):
        return a is b or (is_array(a) and is_array(b) and identity(a) == identity(b))
    return (
        bool(a == b) if isinstance(a, _BY_VALUE) else isinstance(a, _BY_TEXT) and repr(a) == repr(b)
    )


def identity(value: Any) -> int:
    """The same for an ndarray and for the traced array that stands for it."""
    is_mirrored = type(value) is np.ndarray and mirror_of(value) is not None
    return id(mirrored(value) if is_mirrored else value)


def _has_supported_dtype(value: Any) -> bool:
    with contextlib.suppress(TracingError):
        return supported_dtype(value.dtype) is not None
    return False


def is_number(value: Any) -> bool:
    kind = type(value)
    if kind is int:
        return -(2**63) <= value < 2**63
    if kind is TracedArray:
        return value.is_scalar
    return kind in (float, bool, complex) or (
        isinstance(value, np.generic) and _has_supported_dtype(value)
    )


def is_array(value: Any) -> bool:
    if type(value) is np.ndarray:
        return _has_supported_dtype(value)
    return type(value) is TracedArray and not value.is_scalar


def traced(array: Any) -> TracedArray:
    """The array as a view of a storage, which is its own if it can be written to."""
    return mirrored(array) if type(array) is np.ndarray and is_own(array) else as_traced(array)


def is_outer(value: Operand | Storage | Any) -> bool:
    """Whether an operand, or what has a `trace`, is older than the regions that have ended."""
    trace = None if isinstance(value, np.ndarray) else getattr(value, "trace", None)
    return trace is None or trace.is_active


def is_inside(place: Place, state: State) -> bool:
    """Whether the place is part of something that is rebuilt, or dropped, with the state."""
    if not isinstance(place, Logged):
        return not is_outer(place)
    return _is_transparent(type(place.owner)) and state.is_new(place.owner)


def is_private(container: Any) -> bool:
    """Whether the function that is being traced made it, so that it ends with the trace."""
    path = current_path()
    logs = trace_state.logs[path.depth if path else 0 :]  # each region has a log of its own
    return not logs or id(container) not in logs[0].outside


def is_spoiled(value: Any, state: State) -> bool:
    storage = mirror_of(value) if type(value) is np.ndarray else getattr(value, "storage", None)
    return storage is not None and state.read(storage).value is None


def as_of(value: Any, state: State) -> Any:
    """A number or an array with the contents that it has in the state."""
    if not is_array(value):
        return value
    array = traced(value)
    return TracedArray(Storage(state.read(array.storage).value), array.view)


def type_in(array: TracedArray, state: State) -> ArrayType:
    base = state.read(array.storage).value
    return ArrayType(base.shape if array.view is None else array.view.shape, base.dtype)


def is_writable(array: TracedArray) -> bool:
    maker, here = array.storage.trace, current_trace()
    is_ours = maker is not None and here is not None and maker.home is here.home
    return is_ours and not (array.readonly or array.storage.is_argument)


def is_contiguous(array: TracedArray) -> bool:
    return array.storage.in_c_order and (array.view is None or array.view.is_contiguous)


def must_rebuild(value: Any, state: State) -> bool:
    """Whether the value is of no use outside the region that the state has left."""
    if type(value) is np.ndarray:
        return not is_outer(mirror_of(value))
    if isinstance(value, Bounded):
        return not all(map(is_outer, [value.storage, *_operands_in(value.region)]))
    if isinstance(value, TracedArray):
        pinned = [position for _, position in value.view.pinned] if value.view else []
        held = [value.storage.read().value if value.is_scalar else value.storage, *pinned]
        return not all(map(is_outer, held))
    if isinstance(value, Walk):
        return not all(map(is_outer, value.parts()))
    if isinstance(value, TracedSparse):
        return not value.is_in_scope
    if isinstance(value, Labelled):
        is_new = not is_outer(TableContents(value))
        return is_new or any(must_rebuild(x, state) for x in value.arrays())
    if is_immutable(value):
        return any(must_rebuild(part, state) for part in (parts_of(value) or {}).values())
    return _is_transparent(type(value)) and state.is_new(value)


def _operands_in(value: Any) -> list[Any]:
    if isinstance(value, tuple):
        return [x for part in value for x in _operands_in(part)]
    return [value] if isinstance(value, Var) else []


def is_immutable(value: Any) -> bool:
    frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    return isinstance(value, tuple | slice) or (frozen and _is_transparent(type(value)))


def _is_transparent(kind: Any) -> bool:
    """Whether `parts_of` gives all that an object of this class holds."""
    if kind in (tuple, slice, list, dict, SimpleNamespace) or issubclass(kind, TracedFields):
        return True
    if issubclass(kind, tuple):
        return hasattr(kind, "_fields") and not kind.__dictoffset__
    return kind.__new__ is object.__new__ and not is_library(kind)


def parts_of(value: Any) -> dict[Hashable, Any] | None:
    """What the value holds, by name or by position, if it can be made again from that."""
    if not _is_transparent(type(value)):
        return None
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if isinstance(value, slice):
        return dict(enumerate([value.start, value.stop, value.step]))
    if isinstance(value, dict | SimpleNamespace):
        items: dict[Any, Any] = value if isinstance(value, dict) else vars(value)
        return dict(items)
    stored: Any = object.__getstate__(value)  # the `__dict__`, or it and the slots
    return {
        k: x
        for part in (stored if type(stored) is tuple else [stored])
        for k, x in (part or {}).items()
    }


def from_parts(kind: Any, parts: dict[Any, Any]) -> Any:
    if issubclass(kind, tuple):
        return tuple.__new__(kind, parts.values())
    if kind is slice:
        return slice(*parts.values())
    if kind is list or kind is dict:
        return parts if kind is dict else list(parts.values())
    value = kind.__new__(kind)
    for name, part in parts.items():
        object.__setattr__(value, name, part)
    return value


def describe(value: Any) -> str:
    if value is None or isinstance(value, Unbound):
        return "None" if value is None else "unbound"
    if is_number(value):
        return "a number"
    if isinstance(value, TracedArray | np.ndarray):
        with contextlib.suppress(TracingError):
            return f"an array of {ArrayType(value.shape, value.dtype)}"
    if type(value) is int:
        return "an int of over 64 bits"
    if isinstance(value, Labelled):
        return f"a {value.plain_type.__name__}"
    sized = f" of {len(value)}" if isinstance(value, tuple | list | dict) else ""
    return f"a {type(value).__name__}{sized}"

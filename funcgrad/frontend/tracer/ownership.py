"""Plain ndarrays that the traced code made, and may therefore write to.

Such an array stays an ndarray until a traced value is written to it. From then on its contents
are in a `Storage`, and `current` gives the traced array that stands for it, or for any view of it.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import tree
from ...ir import Operand, Trace, Var, current_trace
from ...ir.dtypes import is_complex, real_dtype
from ...ir.hashing import bits_of
from .array import TracedArray
from .constants import DTYPE_CODES, Constant, to_constant
from .errors import refusal
from .labelled import PackedItems, is_labelled
from .regions import current_region, note_write
from .sparse_types import SparseStandIn, is_sparse
from .storage import Contents, Part, Storage, is_ours
from .strided import in_memory_order, view_into
from .views import Parent, View

_HOLD_NO_ARRAYS = frozenset(
    {float, int, bool, complex, str, type(None), range, np.float64, TracedArray}
)
_FOLLOWED = ("funcgrad.", "scipy.sparse.")  # their objects look for what stands for an array
_DEEPEST = 6  # how far into a new container its arrays are looked for


@dataclass(slots=True)
class _Record:
    """What is known of one ndarray. All but `traced` is kept for the array that has the memory."""

    reference: weakref.ref[Constant] | None = None  # which drops the record when the array dies
    maker: Trace | None = None
    mirror: _Mirror | None = None
    traced: TracedArray | None = None
    pins: tuple[tuple[str, Callable[[], Any]], ...] = ()


# By the array's id, and for all threads: an array that escapes its trace must still be refused.
_records: dict[int, _Record] = {}
_mirrors: weakref.WeakSet[_Mirror] = weakref.WeakSet()  # while it is empty, no tree is searched
_NO_RECORD = _Record()


def _record(array: Constant) -> _Record:
    """The array's record, made now if it has none."""
    key, records = id(array), _records
    if key not in records:
        records[key] = _Record(weakref.ref(array, lambda _: records.pop(key, None)))
    return records[key]


def _root_record(array: Constant) -> _Record:
    """For reading only."""
    return _records.get(id(root_of(array)), _NO_RECORD)


def root_of(array: Constant) -> Constant:
    """The array that holds the memory."""
    while True:
        base: Any = array.base
        if not isinstance(base, np.ndarray):
            base = getattr(base, "base", None)  # stride tricks put an object in between
            if not isinstance(base, np.ndarray):
                return array
        array = base


def take_ownership(box: list[Any]) -> Any:
    """Unbox the result of an operation, and give the trace ownership of the new arrays in it.

    An array that nothing else refers to is new. Passing the result in a list of one makes its
    count of references the same on every version of Python.
    """
    if type(box[0]) in _HOLD_NO_ARRAYS:
        return box[0]
    if sys.getrefcount(box[0]) == 2 and (trace := current_trace()) is not None:
        _take_ownership(box[0], trace, _DEEPEST)
    return current(box[0])


def _take_ownership(value: Any, trace: Trace, depth: int) -> None:
    if isinstance(value, np.ndarray):
        if value.flags.owndata:
            _record(value).maker = trace
        parts = [value.base]
    elif is_labelled(value):
        _record(value).maker, parts = trace, []
    elif is_sparse(value):
        _record(value).maker, parts = trace, list(vars(value).values())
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
            _take_ownership(parts[k], trace, depth - 1)


def is_own(array: Constant) -> bool:
    """Whether the function that is being traced made the array's memory."""
    maker = _root_record(array).maker
    return maker is not None and is_ours(maker)


def is_own_object(value: Any) -> bool:
    """Whether the innermost trace made a Series, a DataFrame or a sparse matrix."""
    maker = _records.get(id(value), _NO_RECORD).maker
    return maker is not None and maker is current_trace()


def is_made_while_tracing(array: Constant) -> bool:
    """Whether any trace that is still being recorded made the array's memory."""
    maker = _root_record(array).maker
    return maker is not None and maker.is_active


def require_own(array: Constant) -> None:
    """Refuse a write that would outlive the trace, and happen only when it is traced."""
    if current_trace() is not None and not is_own(array):
        raise refusal(
            "this writes to a plain ndarray that the transformed function was given or captured. "
            "Work on a copy (a = a.copy()) and return it, or write a = a + x for a += x."
        )
    record = _root_record(array)
    is_older = current_region() is not None and record.maker is not current_trace()
    if is_older or (record.mirror is not None and record.mirror.aliases):
        mirrored(root_of(array)).storage.prepare_write()


def note_possible_write(array: Constant) -> bool:
    """Let a region undo a write that may come next. Tells whether the array is older than it."""
    is_older = is_own(array) and _root_record(array).maker is not current_trace()
    if is_older:
        storage = mirrored(root_of(array)).storage
        note_write(storage, storage.trace)
    return is_older


def pin(array: Constant, reason: str, holder: Callable[[], Any] = object) -> None:
    """Refuse traced writes to the array, which would not be seen, until `holder()` is `None`."""
    _record(root_of(array)).pins += ((reason, holder),)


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
    return [sys.getrefcount(array) + sys.getrefcount(root_of(array)) for array in arrays]


def contents(array: Constant) -> Constant:
    """A snapshot. One that repeats a single value, as `np.zeros` gives, takes no memory."""
    if array.size > 1 and array.dtype.char in DTYPE_CODES:
        bits, first = bits_of(array), (0,) * array.ndim
        if np.all(bits[first] == bits[(-1,) * array.ndim]) and (bits == bits[first]).all():
            return np.broadcast_to(to_constant(array.flat[0]), array.shape)
    return to_constant(array)


class _Mirror(Storage):
    """The contents of an ndarray's memory. The first write here supersedes that memory."""

    __slots__ = ("initial", "is_written", "root")

    def __init__(self, root: Constant) -> None:
        super().__init__(contents(in_memory_order(root)))
        self.root, self.is_written = weakref.ref(root), False
        self.trace = _root_record(root).maker
        _mirrors.add(self)

    def read(self) -> Contents:
        return Contents(self._value, is_plain=not self.is_written)

    def replace(self, value: Operand) -> None:
        for reason, holder in _records.get(id(self.root()), _NO_RECORD).pins:
            if holder() is not None:
                raise refusal(f"a traced value cannot be written to an array that {reason}.")
        super().replace(value)

    def write(self, contents: Contents, /) -> None:
        if not self.is_written:
            self.initial = self.value
        super().write(contents)
        root = self.root()
        if root is None or not root.flags.writeable:
            pass
        elif contents.is_plain:
            in_memory_order(root)[...] = contents.value
        elif not self.is_written:
            # Poison the stale memory, so that code without hooks reads no plausible numbers.
            poisons = {"f": np.nan, "c": complex(np.nan, np.nan), "b": True}
            root.fill(poisons.get(root.dtype.kind) or np.iinfo(root.dtype).max)
        self.is_written = not contents.is_plain


def refresh(array: Constant) -> None:
    """After a plain write to an array, update its mirror."""
    if (mirror := _root_record(array).mirror) is not None and not mirror.is_written:
        now, before = in_memory_order(root_of(array)), mirror._value
        # If it is as it was, no join need take it for new.
        if not (isinstance(before, np.ndarray) and np.array_equal(bits_of(now), bits_of(before))):
            mirror._value = contents(now)


def mirror_of(array: Constant) -> Storage | None:
    return _root_record(array).mirror


def mirrored(array: Constant) -> TracedArray:
    """The traced array that shares its contents with an ndarray that a trace made."""
    root = root_of(array)
    refresh(root)
    record, shared = _record(array), _record(root)
    if record.traced is None:
        shared.mirror = shared.mirror or _Mirror(root)
        base = in_memory_order(root)
        storage: Storage = shared.mirror
        if is_complex(root.dtype) and array.dtype == real_dtype(root.dtype):
            which = (array.ctypes.data - base.ctypes.data) // array.itemsize % 2
            base, storage = base.imag if which else base.real, Part(storage, which)
        view = view_into(base, array) if array.size else View.of(Parent(array.shape))
        if view is None:
            raise refusal(
                "this view has a dtype or strides that cannot be followed once a traced value is "
                "written to its array. Take the view after the write, or work on a copy."
            )
        partial = None if view == View.of(Parent(base.shape)) else view
        record.traced = TracedArray(storage, partial, readonly=not array.flags.writeable)
    return record.traced


def current(value: Any) -> Any:
    """The value itself or, for an ndarray or a list whose contents have moved, its stand-in."""
    if type(value) is np.ndarray:
        mirror = _root_record(value).mirror
        if mirror is not None and mirror.is_written:
            return mirrored(value)
    elif type(value) is list and value and isinstance(value[0], PackedItems):
        return value[0].standing_for(value)
    return value


def require_current(view: Any) -> None:
    """Refuse what shows an array's stale memory and has no stand-in, such as a masked array."""
    array = view if isinstance(view, np.ndarray) else getattr(view, "obj", None)
    array = view.base if isinstance(view, np.void) else array
    mirror = _root_record(array).mirror if isinstance(array, np.ndarray) else None
    if mirror is not None and mirror.is_written:
        raise refusal(
            f"this {type(view).__name__} shows an array that has been written to with traced "
            "values. Use a plain ndarray, or make it from a copy."
        )


def is_any_superseded() -> bool:
    return bool(_mirrors)


def with_current(value: Any) -> Any:
    """`current` for a tree, which is rebuilt only if a leaf changes."""
    if _mirrors and any(current(leaf) is not leaf for leaf in tree.leaves(value, _is_mutable)):
        return tree.map(current, value, is_leaf=_is_mutable)
    return value


def _is_mutable(value: Any) -> bool:
    """A solver may sort a sparse matrix, which must therefore reach it as the same object."""
    return isinstance(value, SparseStandIn)


def superseded() -> Iterator[tuple[int, TracedArray]]:
    """The id and the traced array of each ndarray that an active trace has written to."""
    for mirror in filter(None, [record.mirror for record in list(_records.values())]):
        root = mirror.root()
        if root is not None and mirror.is_written and mirror.trace and mirror.trace.is_active:
            yield id(root), mirrored(root)


def written_by(trace: Trace) -> list[tuple[Constant, Operand]]:
    """Each ndarray that still exists and was given a traced value, with its contents now."""
    records = list(_records.values()) if _mirrors else []
    mirrors = [x.mirror for x in records if x.maker is trace and x.mirror and x.mirror.is_written]
    found = [(x.root(), x.initial if x._value is None else x.value) for x in mirrors]
    return [(root, value) for root, value in found if root is not None]


def array_behind(traced: Any) -> Constant | None:
    """The ndarray that a traced array stands for, if it still exists."""
    if isinstance(getattr(traced, "storage", None), _Mirror):
        for record in list(_records.values()):
            if record.traced is traced and record.reference is not None:
                return record.reference()
    return None


def release(root: Constant, value: Operand | None) -> None:
    """Give an array that outlives its trace its last contents or, without them, its plain ones.

    If those are a variable of an enclosing trace, the array now belongs to that.
    """
    record = _record(root)
    if (mirror := record.mirror) is None:
        return
    if isinstance(value, Var):
        mirror._value, mirror.trace, record.maker = value, current_trace(), current_trace()
        return
    is_writeable, root.flags.writeable = root.flags.writeable, True
    mirror.write(Contents(mirror.initial if value is None else value, is_plain=True))
    root.flags.writeable = is_writeable
    record.mirror = record.maker = record.traced = None

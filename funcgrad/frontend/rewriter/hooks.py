"""What rewritten code runs in place of Python's variables, attributes, subscripts and handlers."""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
import weakref
from collections.abc import Callable
from types import FunctionType, GeneratorType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from ...ir import TracingError, has_derivative
from ..bounded import Bounded
from ..bounded.listed import require_rows
from ..bounded.subscripts import gives_bounded
from ..guards import accesses
from ..guards.libraries import is_library, is_users
from ..guards.live import as_live
from ..guards.places import ABSENT, class_member, stored
from ..tracer.array import TracedArray
from ..tracer.choices import ask_type
from ..tracer.conversion import destination, holds_tracer
from ..tracer.errors import UnhashableError
from ..tracer.labelled import Labelled
from ..tracer.overrides import dispatch
from ..tracer.ownership import (
    current,
    is_own,
    mirrored,
    refresh,
    require_current,
    require_own,
    take_ownership,
    with_current,
)
from ..tracer.paths import current_path
from ..tracer.regions import RegionError, current_region
from ..tracer.sparse.sharing import note_lent
from ..tracer.state import state
from ..tracer.values import value_if_known
from .calls import is_rewritable, rewritten, users_method
from .code_cache import HOOKS
from .flow.hooks import FLOW_HOOKS
from .flow.iterators import TracedRange, Walk, counting, python_int
from .flow.lists import FrozenList, TracedList, length_of
from .flow.plan import FORGOTTEN, Unbound
from .flow.tables import item_at, number_at, row_at, value_at
from .flow.values import is_array
from .operators import NUMBERS, OPERATORS, unary

_BUILT_IN = frozenset({np.ndarray, list, tuple, dict, range})
_SHOW_MEMORY = (np.ndarray, np.void, memoryview)

KEPT_GENERATORS: weakref.WeakSet[Any] = weakref.WeakSet()
"""Those that a variable, an attribute or an item holds, and that may so be read again."""


def callee_after(below: Any, value: Any) -> Any:
    """Rewrite `value` if it is the callee, and not the first argument of `below`."""
    return rewritten(value) if below is operator.call else value


def loaded(value: Any) -> Any:
    """What a variable, an attribute or an item gives."""
    if type(value) in NUMBERS:
        return value
    if type(value) is Unbound or value is FORGOTTEN:
        raise value.error()
    if type(value) is not np.ndarray and isinstance(value, _SHOW_MEMORY):
        require_current(value)
    if type(value) is GeneratorType:
        KEPT_GENERATORS.add(value)
    accesses.note_load(value)
    return current(value)


def result(box: list[Any]) -> Any:
    """What a call gives, which comes in a list of one for `take_ownership`."""
    if type(box[0]) is GeneratorType and sys.getrefcount(box[0]) == 2:
        return box[0]  # it is new, so nothing keeps it yet
    return loaded(take_ownership(box))


def read_global(value: Any, name: str) -> Any:
    for log in state.logs:
        log.note_global(sys._getframe(1).f_globals, name)
    return loaded(value)


def write_global(value: Any, name: str) -> Any:
    for log in state.logs:
        log.note_global(sys._getframe(1).f_globals, name)
    return value


def read_attribute(owner: Any, name: str) -> Any:
    kind: Any = type(owner)
    if kind is TracedArray and name == "view":  # the method, and not our attribute of that name
        return owner.__getattr__(name)
    if kind is Bounded and name in ("ndim", "shape"):
        require_rows(owner)
    if kind is TracedArray or kind is Bounded:
        return getattr(owner, name)
    accesses.note_attribute(owner, name)
    if kind is np.ndarray:
        return getattr(owner, name)
    if isinstance(owner, Labelled):
        return result([owner.attribute(name)])
    if name in ("data", "rows"):
        note_lent(owner)
    if kind is super:
        member = class_member(accesses.classes_after(owner), name)
        if type(member) is property and is_users(member.fget):
            return rewritten(member.fget)(owner.__self__)
    elif kind is not ModuleType:
        member = getattr(kind, name, None)
        if type(member) is property and is_rewritable(member.fget):
            try:
                return rewritten(member.fget)(owner)
            except AttributeError:
                if not hasattr(kind, "__getattr__"):
                    raise
                return rewritten(kind.__getattr__)(owner, name)
        compute = member.func if type(member) is functools.cached_property else None
        if is_users(compute) and name not in vars(owner):
            vars(owner)[name] = rewritten(compute)(owner)
        elif is_users(getattr(kind, "__getattr__", None)) and stored(owner, name) is ABSENT:
            return users_method(owner, "__getattr__")(owner, name)  # type: ignore[misc]
    return result([getattr(owner, name)])


def read_super(function: Any, kind: type, instance: Any, name: str) -> Any:
    return read_attribute(function(kind, instance), name)


def imported(module: Any) -> Any:
    if sys.modules.get(name := getattr(module, "__name__", "")) is module:
        for log in () if is_library(module) else state.logs:
            log.note_global(sys.modules, name)
    return module


def read_imported(value: Any, module: Any, name: str) -> Any:
    return read_attribute(module, name) if hasattr(module, name) else value


def exposed(value: Any) -> None:
    """Python is about to work on the value without hooks."""
    if type(value) not in NUMBERS:
        accesses.note_exposed(value)


def unpacked(value: Any) -> Any:
    accesses.note_iterated(value)
    return current(value)


def write_attribute(value: Any, owner: Any, name: str) -> None:
    kind: Any = type(owner)
    if kind is np.ndarray and name in ("real", "imag") and owner.dtype.kind == "c":
        return write_item(value, getattr(owner, name), ...)
    if kind is np.ndarray and name == "shape" and current_region() is not None:
        raise RegionError("it sets the shape of an array")
    if (method := users_method(owner, "__setattr__")) is not None:
        method(owner, name, value)
        return
    if type(kind.__setattr__) is FunctionType:  # a library's, which may store anything anywhere
        accesses.note_exposed(owner, value)
    store_attribute(owner, name, value, setattr)


def store_attribute(owner: Any, name: str, value: Any, store: Callable[..., None]) -> None:
    """What is left of an assignment once the user's `__setattr__`, if any, has had its turn."""
    member = class_member(type(owner).__mro__, name)
    for log in state.logs:
        log.note_attribute(owner, name, writing=True)
    if type(member) is property and is_users(member.fset):
        rewritten(member.fset)(owner, value)
        return
    if hasattr(type(member), "__set__") and type(member) is not MemberDescriptorType:
        accesses.note_exposed(owner, member, value)
    store(owner, name, value)


def read_item(container: Any, key: Any) -> Any:
    kind = type(container)
    if kind is TracedArray or kind is Bounded or kind is TracedList:
        accesses.note_exposed(key)
        return container[key]
    if kind not in _BUILT_IN and (method := users_method(container, "__getitem__")):
        return method(container, key)
    accesses.note_subscript(container, key)
    if kind in (list, tuple, range, FrozenList):
        return _pick(container, key) if type(key) is TracedArray else loaded(container[key])
    if kind is dict and _is_counter(key):
        accesses.note_tree(container)
        return value_at(container, key)
    if kind is np.flatiter:
        return take_ownership([current(container.base).flat[key]])
    if isinstance(container, np.ndarray) and _is_traced_key(key) and container.dtype != object:
        array = mirrored(container) if is_own(container) else as_live(container)
        accesses.note_exposed(array)
        return dispatch(operator.getitem, array, key)
    found = [current(container)[key]]
    if kind is np.ndarray:
        accesses.note_derived(container, found[0])
    return result(found)


def _is_counter(key: Any) -> bool:
    """Whether it is an int that changes from step to step of a rolled loop."""
    is_int = type(key) is TracedArray and key.is_scalar and key.dtype.kind in "iu"
    is_rolled = is_int and (region := current_region()) is not None and region.is_repeated
    return is_rolled and value_if_known(key.operand) is None


def _is_traced_key(key: Any) -> bool:
    return holds_tracer(key) or gives_bounded(key if type(key) is tuple else (key,))


def _pick(items: Any, index: TracedArray) -> Any:
    """A list's item at a traced index: a gather, if the items are numbers or the index unknown."""
    if index.shape or has_derivative(index.dtype):
        return items[index]  # Python's own error
    accesses.note_tree(items)
    if (region := current_region()) is not None and region.is_repeated:
        position = value_if_known(index.operand)
        return (
            item_at(items, python_int(index)) if position is None else loaded(items[int(position)])
        )
    if not items or not all(map(_is_number, items)):
        try:
            return current(items[index])
        except TracingError:
            with contextlib.suppress(TypeError, ValueError):  # they differ in more than numbers
                are_arrays = items and all(map(is_array, items))
                return (row_at if are_arrays else item_at)(items, python_int(index))
            raise
    return number_at(items, index.astype(int))


def _is_number(value: Any) -> bool:
    if isinstance(value, TracedArray):
        return value.is_scalar
    return isinstance(value, int | float | np.integer | np.floating | np.bool_)


def write_item(value: Any, container: Any, key: Any) -> None:
    container = current(container)
    if type(container) is list and type(key) is TracedArray and value_if_known(key.operand) is None:
        container = TracedList(container)
    if isinstance(container, np.void | memoryview) and current_region() is not None:
        raise RegionError(f"it writes through a {type(container).__name__}")
    array = container.base if isinstance(container, np.flatiter) else container
    if not isinstance(array, np.ndarray):
        if (method := users_method(container, "__setitem__")) is None:
            accesses.note_store(container, key, value)
        (method or operator.setitem)(container, key, value)
        return
    accesses.note_exposed(key, value)
    if array.dtype != object and (holds_tracer((value, array)) or _is_traced_key(key)):
        traced = destination(array)
        (traced if array is container else traced.flat)[key] = value
    else:
        require_own(array)
        container[key] = value
        refresh(array)


def iterable(value: Any) -> Any:
    """What to loop over, so that the loop sees what its body writes."""
    if current_path() is not None and (walk := _walk(value)) is not None:
        return walk
    if type(value) is np.flatiter and is_own(array := value.base):
        return (current(array)[index] for index in np.ndindex(array.shape))
    method = users_method(value, "__iter__")
    accesses.note_iterated(value := value if method is None else method(value))
    return iter(value)  # or Python 3.15 keeps a string's position on the stack, as no object


def _walk(value: Any) -> Walk | None:
    kind, item = type(value), functools.partial(read_item, value)
    if kind is range and abs(value.start) + abs(value.stop) < 2**62:
        return counting(value.start, value.step, len(value))
    if kind is TracedRange:
        return value.walk()
    if kind in (list, tuple, FrozenList):
        accesses.note_iterated(value)
        return Walk(lambda: length_of(value), lambda k: read_item(current(value), k), value)
    if kind is TracedList:
        return Walk(value.length, item, value.items)
    if kind in (np.ndarray, TracedArray, Bounded) and value.ndim:
        return Walk(lambda: value.shape[0], item, value)
    return None


def pattern_class(kind: Any, subject: Any) -> Any:
    """The class to test in a `case`, so that a traced value matches as the plain one would."""
    accesses.note_exposed(subject)
    is_traced = isinstance(subject, TracedArray) and isinstance(kind, type)
    return TracedArray if is_traced and ask_type(subject, lambda x: issubclass(x, kind)) else kind


def caught(error: BaseException) -> BaseException:
    """Note a refusal that an `except` caught, to raise it anyway when the function returns."""
    path, found = current_path(), error.__cause__ or error  # NumPy puts its own error in front
    if path and isinstance(found, TracingError) and not isinstance(found, UnhashableError):
        path.refusals[error] = found
    elif isinstance(error, TypeError | AttributeError) and path and path.is_repeated:
        # A traced value in place of a plain one may have caused it.
        path.refusals[error] = RegionError(f"it catches a {type(error).__name__}")
    return error


def handled_classes(kinds: Any) -> Any:
    """Let an `except` that names `TracingError` keep the refusal that it caught."""
    is_meant = TracingError in (kinds if type(kinds) is tuple else [kinds])
    if is_meant and (path := current_path()) is not None:
        path.refusals.pop(sys.exception(), None)
    return kinds


_NAMED: list[Callable[..., Any]] = [
    *(loaded, read_global, write_global, read_attribute, write_attribute, read_item, write_item),
    *(callee_after, unary, iterable, pattern_class, caught, handled_classes),
    *(read_super, imported, read_imported, exposed, unpacked, with_current),
]
HOOKS.update(
    {hook.__name__: hook for hook in _NAMED}, callee=rewritten, take_ownership=result, **OPERATORS
)
HOOKS.update(FLOW_HOOKS)

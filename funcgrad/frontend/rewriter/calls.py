"""What rewritten code calls in place of each kind of callable."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, MethodWrapperType
from typing import Any

import numpy as np

from ...ir import current_trace
from ..guards.accesses import note_attribute, note_exposed
from ..guards.libraries import is_library, is_users
from ..guards.library_calls import logged
from ..guards.places import CachedCall, contents_of
from ..guards.purity import origin_of
from ..tracer.conversion import as_traced, deliver, holds_tracer
from ..tracer.errors import refusal
from ..tracer.labelled import StandIn
from ..tracer.overrides import Function, find_override, method_override
from ..tracer.ownership import (
    call_pinning,
    current,
    is_any_superseded,
    take_ownership,
    with_current,
)
from ..tracer.regions import RegionError, current_region
from ..tracer.state import state
from . import code_cache
from .containers import is_search, search
from .numpy_calls import call_library, call_method, with_known_ints
from .random_draws import call_random, is_random
from .text import following_text

_CACHED_FUNCTION = type(functools.cache(len))
_OUTPUT = re.compile(
    r"logging:(critical|debug|error|exception|info|log|warning)|(pprint|rich|tqdm|warnings)\b.*"
    r"|(io|ipykernel|pytest)\b.*:(flush|write)"
)
_ONLY_SHOW = re.compile(r"advance|flush|log|pp|p?print|refresh|set_\w+|update|warn\w*|write")


def is_rewritable(method: Any) -> bool:
    """Whether a function that a class holds is the user's, or has an override."""
    return is_users(method) or find_override(method, "called") is not None


def rewritten(callee: Any) -> Any:
    """A callable that does what `callee` does, and copes with traced values where that would not.

    Every call of a user's function inside a trace must go through here.
    """
    if current_trace() is None:
        return callee
    if state.logs and state.logs[-1].forbids_output and gives_output(callee):
        state.logs[-1].note_effect("prints or logs")
    if (region := current_region()) is not None and region.is_repeated and gives_output(callee):
        region.notes.outputs += 1  # the loop is then unrolled, unless it is too long for that
        return functools.partial(_silent, callee)
    if (override := find_override(callee, "called")) is not None:
        return logged(callee, functools.partial(override, callee))
    kind = type(callee)
    if kind is BuiltinFunctionType and type(callee.__self__) is list and callee.__name__ == "sort":
        return functools.partial(rewritten(list.sort), callee.__self__)
    if kind is BuiltinFunctionType and is_search(callee):
        return logged(callee, functools.partial(search, callee))
    if kind is MethodWrapperType and callee.__objclass__ is object:  # as `super()` gives
        return MethodType(rewritten(getattr(object, callee.__name__)), callee.__self__)
    if kind is FunctionType:
        if is_users(callee):
            return _rewritten_function(callee)
        if is_users(getattr(callee, "__wrapped__", None)):
            return logged(callee, _around_rewritten(callee))
    elif kind is MethodType:
        if is_rewritable(callee.__func__):
            return MethodType(rewritten(callee.__func__), callee.__self__)
    elif kind is functools.partial:
        keywords = {name: current(value) for name, value in callee.keywords.items()}
        return functools.partial(rewritten(callee.func), *map(current, callee.args), **keywords)
    elif kind is _CACHED_FUNCTION:
        return functools.partial(_call_cached, callee)
    elif kind is not BuiltinFunctionType:
        if is_rewritable(kind.__call__):
            note_attribute(kind, "__call__")
            return MethodType(rewritten(kind.__call__), callee)
        if isinstance(callee, type) and _has_users_constructor(callee):
            return functools.partial(_construct, callee)
        if kind.__module__.startswith("numba.") and is_users(getattr(callee, "py_func", None)):
            return functools.partial(_call_compiled, callee)
        if kind.__module__.startswith("numba.") and kind.__name__ == "DUFunc":
            return functools.partial(_call_vectorized, callee)
    return logged(callee, following_text(_library_callable(callee), callee))


def gives_output(callee: Any) -> bool:
    module, name = origin_of(callee) if not is_users(callee) else ("", "")
    return callee is print or bool(_OUTPUT.fullmatch(f"{module}:{name}"))


def _silent(callee: Any, /, *args: Any, **kwargs: Any) -> None:
    """Stands for `print` and its kin, unless the function could tell that they did not run."""
    module, name = origin_of(callee)
    stream = kwargs.get("file", kwargs.get("stream"))
    if name in ("flush", "write") and module.partition(".")[0] != "tqdm":
        stream = getattr(callee, "__self__", callee)
    is_shown = any(stream is each for each in (None, sys.stdout, sys.stderr))
    if not is_shown or not (module == "logging" or _ONLY_SHOW.fullmatch(name)):
        raise RegionError(f"it calls {module}.{name}")


def users_method(value: Any, name: str) -> Callable[..., Any] | None:
    """The special method that the user's class defines, rewritten."""
    for kind in type(value).__mro__:
        if (method := kind.__dict__.get(name)) is not None:
            if not is_rewritable(method):
                return None
            note_attribute(type(value), name)
            return rewritten(method)
    return None


def with_hooks(function: Any) -> FunctionType:
    """One of our own functions, whose loops and branches are to be traced as the user's are."""
    return _copy(function, code_cache.rewritten_code(function.__code__), function.__closure__)


def rewritten_for_library(callee: Any) -> Any:
    """Like `rewritten`, for a caller that has no hooks, such as `map`."""
    function = rewritten(callee)

    def call(*args: Any, **kwargs: Any) -> Any:
        result = take_ownership([function(*map(current, args), **kwargs)])
        if type(result) is np.ndarray:
            note_exposed(result)
        return result

    return call


def _library_callable(callee: Any) -> Any:
    owner = getattr(callee, "__self__", callee)
    if isinstance(owner, np.ndarray | np.generic):
        return functools.partial(call_method, callee)
    module = getattr(callee, "__module__", None) or type(owner).__module__
    package = (
        "scipy" if type(owner).__name__ in ("SuperLU", "fortran") else module.partition(".")[0]
    )
    if package in ("numpy", "random", "scipy") and is_random(callee):
        return functools.partial(call_random, callee)
    is_foreign = package not in sys.stdlib_module_names
    has_override = is_foreign and (find_override(callee) or method_override(callee))
    if package in ("numpy", "scipy") or has_override:
        return functools.partial(call_library, callee)
    is_opaque_class = isinstance(callee, type) and is_foreign and is_library(callee)
    if is_opaque_class or callee is memoryview:
        return functools.partial(_call_with_current, call_pinning, callee)
    if (is_foreign or package == "itertools") and is_any_superseded():
        return functools.partial(_call_with_current, callee)
    return callee


def _call_with_current(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = with_current((args, kwargs))
    return function(*args, **kwargs)


def _call_cached(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    args, kwargs = with_known_ints(args), {k: with_known_ints(x) for k, x in kwargs.items()}
    cache: Any = function
    misses = cache.cache_info().misses
    result = _library_callable(function)(*args, **kwargs)
    if current_region() and cache.cache_info().misses > misses and holds_tracer(result):
        cache.cache_clear()  # since the value ends with the region
        raise RegionError("it keeps a traced value in a cache")
    name = f"{getattr(function, '__name__', 'cache')}()"
    call = functools.partial(function, *args, **kwargs)
    for log in state.logs:
        log.watch((id(function), *map(id, args), id(result)), CachedCall, name, call, result)
    return result


def _copy(function: FunctionType, code: Any, closure: Any) -> FunctionType:
    copy = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, closure
    )
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def _rewritten_function(function: FunctionType) -> FunctionType:
    code = code_cache.rewritten_code(function.__code__)
    for log in state.logs:  # a function with hooks was made by traced code
        log.note_call(function, is_outside=code is not function.__code__)
    return function if code is function.__code__ else _copy(function, code, function.__closure__)


def _around_rewritten(wrapper: Any) -> FunctionType:
    """A library's decorator, such as `np.errstate`, around the rewritten function."""

    def swapped(cell: CellType) -> CellType:
        is_inner = contents_of(cell) is wrapper.__wrapped__
        return CellType(_rewritten_function(wrapper.__wrapped__)) if is_inner else cell

    return _copy(wrapper, wrapper.__code__, tuple(map(swapped, wrapper.__closure__ or ())))


def _has_users_constructor(kind: Any) -> bool:
    is_ordinary = type(kind).__call__ is type.__call__
    return is_ordinary and (is_users(kind.__init__) or is_users(kind.__new__))


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    note_attribute(kind, "__init__")
    instance = rewritten(kind.__new__)(kind, *args, **kwargs)
    if isinstance(instance, kind):
        rewritten(type(instance).__init__)(instance, *args, **kwargs)
    return instance


def _call_compiled(dispatcher: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace the Python body of a Numba function, unless it has only plain values to work on."""
    body, given = dispatcher.py_func, [*args, *kwargs.values()]
    # In a region, it might write to an array behind the back of what has to undo that.
    if holds_tracer(given) or current_region() or code_cache.is_rewritten(body.__code__):
        return _rewritten_function(body)(*args, **kwargs)
    note_exposed(body, *given)
    return dispatcher(*args, **kwargs)


def _call_vectorized(ufunc: Any, /, *args: Any, out: Any = None, **options: Any) -> Any:
    """A function under Numba's `vectorize`."""
    body, inputs = ufunc._dispatcher.py_func, args[: ufunc.nin]  # it has no public name
    out = args[ufunc.nin] if len(args) > ufunc.nin else out
    if not holds_tracer([*args, out]):
        note_exposed(body, *args)
        return call_library(ufunc, *inputs, out=out, **options)
    if options:
        raise refusal(f"{ufunc.__name__} does not take {', '.join(options)} when traced.")
    arrays, dtype = [as_traced(x) for x in inputs], None
    if ufunc._frozen:  # it was given signatures
        kinds = [
            type(x.dtype.type(0).item()) if x.weak and x.dtype != bool else x.dtype for x in arrays
        ]
        *dtypes, dtype = ufunc.ufunc.resolve_dtypes((*kinds, None))
        arrays = [x.astype(each) for x, each in zip(arrays, dtypes, strict=True)]
    spread = np.broadcast_arrays(*arrays)
    results = as_traced(_call_on_each(body, [x.ravel() for x in spread]))
    result = results.astype(dtype or results.dtype).reshape(spread[0].shape)
    return deliver(result if result.shape else result[()], out)


def _call_on_each(function: Any, arrays: list[Any]) -> Any:
    results = with_hooks(_calls)(function, arrays)
    return results.array() if isinstance(results, StandIn) else results


def _calls(function: Any, arrays: list[Any]) -> list[Any]:
    return [function(*numbers) for numbers in zip(*arrays, strict=True)]

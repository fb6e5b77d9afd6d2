"""What NumPy's functions do when an argument is a bounded array."""

from __future__ import annotations

import inspect
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ...ir import Operand, has_derivative, is_real_float
from ..tracer.array import TracedArray, is_weak
from ..tracer.conversion import as_traced, destination, new_array, result_dtype, to_operand
from ..tracer.operands import require_castable, select
from ..tracer.overrides import Function, dispatch, name_of, overrides
from ..tracer.python_numbers import count_true
from . import reductions, subscripts
from .array import Bounded, as_bounded, cast_slab, combine, from_slab, slab_of
from .extents import all_in_use
from .listed import call_on_listed, is_listed
from .slabs import Slab

ROUTINES: dict[Function, Function] = {}
_TAKE_SEQUENCES = {
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack),
    *(operator.getitem, operator.setitem, np.add.at, np.subtract.at),
}


def routine_for(*functions: Function) -> Function:
    def register(routine: Function) -> Function:
        ROUTINES.update(dict.fromkeys(functions, routine))
        return routine

    return register


@overrides(Bounded, when="argument")
def _apply(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    if any(map(is_listed, args)):
        return call_on_listed(function, args, kwargs)
    routine = ROUTINES.get(function) or _of_any_ufunc(function, args, kwargs)
    if routine is not None:
        if function not in _TAKE_SEQUENCES:
            args = tuple(map(_stacked_if_listed, args))
        out = kwargs.get("out")
        options = {name: x for name, x in kwargs.items() if name != "out"}
        if _accepts(routine, args, options):
            result = routine(*args, **options)
            if result is not NotImplemented:
                return result if out is None else _deliver(result, out)
    return _on_fixed_copies(function, args, kwargs)


def _stacked_if_listed(x: Any) -> Any:
    is_listed = type(x) in (list, tuple) and any(isinstance(item, Bounded) for item in x)
    return ROUTINES[np.stack](x) if is_listed else x


def _accepts(routine: Function, args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(routine).bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _of_any_ufunc(function: Function, args: Any, kwargs: Any) -> Function | None:
    if isinstance(function, np.ufunc) and function.signature is None and "where" not in kwargs:
        if len(args) > function.nin:
            return lambda *x: function(*x[: function.nin], out=x[function.nin :], **kwargs)
        return partial(_elementwise, function)
    owner = getattr(function, "__self__", None)
    return (
        partial(_outer, owner) if isinstance(owner, np.ufunc) and function == owner.outer else None
    )


def _deliver(result: Any, out: Any) -> Any:
    outs = out if isinstance(out, tuple) else (out,)
    for each, target in zip(result if isinstance(result, tuple) else (result,), outs, strict=True):
        require_castable(each.dtype, target.dtype, "same_kind")
        if each.ndim > target.ndim:
            raise ValueError("non-broadcastable output operand")
        as_bounded(destination(target)).overwrite(each)
    return outs if len(outs) > 1 else destination(outs[0])


def _not_a_view(use: str) -> str:
    return (
        f"this array misses an earlier write, since {use} of a slice of unknown length gives a "
        "copy, where NumPy gives a view. Write to the slice itself, or call .copy() on the result."
    )


def _on_fixed_copies(function: Function, args: Any, kwargs: Any) -> Any:
    """Any other function takes windows of a fixed width, as ordinary arrays."""
    copies: list[tuple[Bounded, TracedArray, Operand]] = []

    def fixed(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(fixed, x))
        if not isinstance(x, Bounded):
            return x
        copy = new_array(x.as_fixed(name_of(function)))
        copies.append((x, copy, copy.operand))
        return copy

    result = dispatch(function, *fixed(args), **{name: fixed(x) for name, x in kwargs.items()})
    results = result if isinstance(result, list | tuple) else [result]
    for original, copy, before in copies:
        if copy.operand is not before:
            original.assign(copy.operand)
        if result is copy:
            return original
        if any(getattr(each, "storage", None) is copy.storage for each in results):
            copy.storage.is_argument = original.storage.is_argument
            original.storage.twin(copy.storage, _not_a_view(name_of(function)))
    return result


def _elementwise(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    given = dict(enumerate(args)) | kwargs
    arrays = [
        key
        for key, x in given.items()
        if isinstance(x, TracedArray | np.ndarray | list | tuple) and np.ndim(x)
    ]
    scalars = {
        key: x
        if is_weak(x) or not isinstance(x, TracedArray | np.ndarray)
        else TracedArray.holding(to_operand(x))
        for key, x in given.items()
        if key not in arrays
    }
    if not arrays:  # as `x[:i][..., 0]` has no axes
        options = {name: scalars[name] for name in kwargs}
        return dispatch(function, *(scalars[k] for k in range(len(args))), **options)
    slabs = [slab_of(given[key]) for key in arrays]
    if (
        function is np.power
        and 1 in arrays
        and not is_real_float(result_dtype(*map(as_traced, args)))
    ):
        slabs[-1] = _zero_where_unused(slabs[-1])  # a negative exponent raises

    def compute(number: int | None, *operands: Operand) -> Operand:
        own: dict[Any, Any] = scalars | dict(
            zip(arrays, map(TracedArray.holding, operands), strict=True)
        )
        result = dispatch(function, *(own.pop(k) for k in range(len(args))), **own)
        return to_operand(result if number is None else result[number])

    if getattr(function, "nout", 1) > 1:
        return tuple(from_slab(combine(partial(compute, k), slabs)) for k in range(2))
    return from_slab(combine(partial(compute, None), slabs))


def _zero_where_unused(slab: Slab) -> Slab:
    used, x = all_in_use(slab.extents, range(len(slab.extents))), slab.padded()
    return (
        slab if used is None else Slab.holding(select(used, x, np.zeros((), x.dtype)), slab.extents)
    )


for _function in (np.isclose, np.sinc, np.angle):
    ROUTINES[_function] = partial(_elementwise, _function)


def _unless_given_out(function: Function, place: int, /, *args: Any, **kwargs: Any) -> Any:
    """`_elementwise` would take an `out` that is given by position for one more input."""
    if len(args) > place and args[place] is not None:
        return function(*args[:place], out=args[place], **kwargs)
    return _elementwise(function, *args, **kwargs)


_PLACES_OF_OUT: dict[Function, int] = {np.clip: 3, np.round: 2, np.around: 2, np.fix: 1}
ROUTINES.update({f: partial(_unless_given_out, f, at) for f, at in _PLACES_OF_OUT.items()})


@routine_for(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, *args: Any, **kwargs: Any) -> Any:
    result = _elementwise(np.nan_to_num, x, True, *args, **kwargs)
    return result if copy else _deliver(result, x)


def _part(function: Function, val: Bounded) -> TracedArray:
    if val.dtype.kind != "c":
        return val if function is np.real else _elementwise(function, val)
    result: TracedArray = _elementwise(function, val)
    val.storage.twin(result.storage, _not_a_view(f".{function.__name__}"))
    return result


ROUTINES[np.real], ROUTINES[np.imag] = partial(_part, np.real), partial(_part, np.imag)


@routine_for(np.where)
def _where(condition: Any, *branches: Any) -> Any:
    return _elementwise(np.where, condition, *branches) if branches else _nonzero(condition)


@routine_for(np.nonzero)
def _nonzero(a: Any) -> tuple[TracedArray, ...]:
    return tuple(subscripts.hits(a if a.dtype == bool else a != 0))


ROUTINES[np.flatnonzero] = lambda a: _nonzero(np.ravel(a))[0]


@routine_for(np.ndarray.astype, np.astype)
def _astype(a: Bounded, dtype: Any, *, copy: bool = True) -> TracedArray:
    if not copy and a.dtype == dtype:
        return a
    return from_slab(combine(lambda x: new_array(x).astype(dtype).operand, [a.slab]))


@routine_for(np.copy, np.ndarray.copy)
def _copy(a: Bounded) -> TracedArray:
    return from_slab(combine(lambda x: x, [a.slab]))


@routine_for(np.array)
def _array(object: Any, dtype: Any = None) -> TracedArray:
    return _astype(object, object.dtype if dtype is None else dtype)


@routine_for(np.asarray, np.asanyarray)
def _asarray(a: Any, dtype: Any = None) -> TracedArray:
    return a if isinstance(a, Bounded) and dtype in (None, a.dtype) else _array(a, dtype)


@routine_for(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> TracedArray:
    values = cast_slab(fill_value, np.dtype(a.dtype if dtype is None else dtype))
    return from_slab(combine(lambda x: x, [values], as_bounded(a).extents))


ROUTINES[np.zeros_like] = ROUTINES[np.empty_like] = lambda a, dtype=None: _full_like(a, 0, dtype)
ROUTINES[np.ones_like] = lambda a, dtype=None: _full_like(a, 1, dtype)
ROUTINES[np.ndarray.fill] = lambda a, value: a.overwrite(value)
ROUTINES[np.ndim], ROUTINES[np.shape] = lambda a: a.ndim, lambda a: a.shape
ROUTINES[np.size] = lambda a, axis=None: a.size if axis is None else a.shape[axis]


def _entries(key: Any) -> tuple[Any, ...]:
    return key if isinstance(key, tuple) else (key,)


ROUTINES[operator.getitem] = lambda a, key: subscripts.read(a, _entries(key))
ROUTINES[operator.setitem] = lambda a, key, x: subscripts.write(destination(a), _entries(key), x)
ROUTINES[np.add.at] = lambda a, key, x: subscripts.write(destination(a), _entries(key), x, "add")
ROUTINES[np.subtract.at] = lambda a, key, x: ROUTINES[np.add.at](a, key, np.negative(x))


@routine_for(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1) -> Any:
    before = [slice(None)] * normalize_axis_index(axis, a.ndim)
    for _ in range(n):
        later, earlier = a[(*before, slice(1, None))], a[(*before, slice(None, -1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _outer(ufunc: np.ufunc, a: Any, b: Any, /) -> Any:
    return ufunc(as_traced(a)[(..., *[None] * np.ndim(b))], b)


ROUTINES[np.outer] = lambda a, b: _outer(np.multiply, np.ravel(a), np.ravel(b))


_REDUCTIONS: dict[np.ufunc, list[Any]] = {
    np.add: [np.sum],
    np.multiply: [np.prod],
    np.maximum: [np.max, np.amax],
    np.minimum: [np.min, np.amin],
    np.logical_or: [np.any],
    np.logical_and: [np.all],
}
for _ufunc, _names in _REDUCTIONS.items():
    ROUTINES.update(dict.fromkeys(_names, partial(reductions.reduce, _ufunc)))
    ROUTINES[_ufunc.reduce] = lambda array, axis=0, dtype=None, *, _ufunc=_ufunc, keepdims=False: (
        reductions.reduce(_ufunc, array, axis, dtype, keepdims=keepdims)
    )
    ROUTINES[_ufunc.accumulate] = lambda array, axis=0, dtype=None, *, _ufunc=_ufunc: (
        reductions.running(_ufunc, array, axis, dtype)
    )


def _nan_extreme(extreme: Function, worst: float, a: Any, axis: Any = None) -> Any:
    if not has_derivative(a.dtype):
        return extreme(a, axis)
    found = extreme(np.where(np.isnan(a), worst, a), axis)
    return np.where(np.all(np.isnan(a), axis), np.nan, found)[()]


def _nanmean(a: Any, axis: Any = None) -> Any:
    if not has_derivative(a.dtype):
        return np.mean(a, axis)
    return np.nansum(a, axis) / np.sum(~np.isnan(a), axis).astype(a.dtype)


ROUTINES |= {
    np.nansum: lambda a, axis=None: np.sum(np.where(np.isnan(a), a.dtype.type(0), a), axis),
    np.nanmean: _nanmean,
    np.nanmax: partial(_nan_extreme, np.max, -np.inf),
    np.nanmin: partial(_nan_extreme, np.min, np.inf),
    np.argmax: partial(reductions.position, np.maximum),
    np.argmin: partial(reductions.position, np.minimum),
    np.cumsum: partial(reductions.running, np.add),
    np.cumprod: partial(reductions.running, np.multiply),
    np.count_nonzero: lambda a, axis=None: count_true(a != 0, axis),
    np.ptp: lambda a, axis=None: np.max(a, axis) - np.min(a, axis),
    np.mean: reductions.mean,
    np.average: reductions.average,
    np.var: reductions.var,
    np.std: reductions.std,
    np.linalg.norm: reductions.norm,
    np.matmul: reductions.matmul,
    np.dot: reductions.dot,
    np.inner: reductions.inner,
    np.vdot: lambda a, b, /: reductions.inner(np.conj(np.ravel(a)), np.ravel(b)),
}

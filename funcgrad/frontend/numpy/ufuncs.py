"""Calling an elementwise ufunc: promotion, broadcasting, `out` and `where`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ... import primitives as p
from ...ir import Operand, Var
from ...ir.hashing import compact
from ..tracer.array import TracedArray
from ..tracer.constants import supported_dtype
from ..tracer.conversion import as_traced, destination, operand_as, promotable, to_operand
from ..tracer.errors import require_default
from ..tracer.operands import broadcasts_to, common_shape, convert, elementwise, select
from ..tracer.overrides import overrides

Loop = Callable[..., Any]
"""Computes a ufunc on operands of the dtypes that NumPy chose. Their shapes still differ."""

COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_WEAK_TYPES = {"f": float, "i": int, "c": complex}


def define_ufunc(ufunc: np.ufunc, loop: Loop) -> None:
    """Make a ufunc and its `outer` method accept traced arrays."""
    call = overrides(ufunc)(functools.partial(_call, ufunc, loop))
    if ufunc.nin == 2:

        @overrides(ufunc.outer)
        def outer(a: Any, b: Any, /, **options: Any) -> Any:
            a, b = as_traced(a), as_traced(b)
            return call(a[(..., *[None] * b.ndim)], b[...], **options)


def _promotion_type(value: Any) -> Any:
    if isinstance(value, TracedArray):
        return _WEAK_TYPES.get(value.dtype.kind, value.dtype) if value.weak else value.dtype
    return np.dtype(bool) if type(value) is bool else type(value)


@functools.cache
def loop_dtypes(
    ufunc: np.ufunc, types: tuple[Any, ...], dtype: Any = None, casting: Any = "same_kind"
) -> tuple[np.dtype[Any], ...]:
    """The dtypes that NumPy computes in, given those of the inputs and outputs."""
    inputs = types[: ufunc.nin]
    compares_integers = ufunc in COMPARISONS and all(np.dtype(t).kind in "iu" for t in inputs)
    if compares_integers or all(isinstance(t, type) for t in inputs):
        # A Python int is compared by value, even where it would not fit the other's dtype.
        types = (*map(np.dtype, inputs), *types[ufunc.nin :])
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    return tuple(map(supported_dtype, ufunc.resolve_dtypes(types, **options)))


def _call(
    ufunc: np.ufunc,
    loop: Loop,
    /,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: str = "same_kind",
    order: str = "K",
) -> Any:
    if order != "K":
        require_default("order", order, "C")
    if len(inputs) > ufunc.nin:
        inputs, out = inputs[: ufunc.nin], inputs[ufunc.nin :]
    targets: Sequence[TracedArray | None] = (None,) * ufunc.nout
    if out is not None:
        given = out if isinstance(out, tuple) else (out,)
        targets = [None if each is None else destination(each) for each in given]

    values = [x if type(x) is TracedArray else promotable(x) for x in inputs]
    types = (*map(_promotion_type, values), *[None if t is None else t.dtype for t in targets])
    dtypes = loop_dtypes(ufunc, types, None if dtype is None else np.dtype(dtype), casting)
    operands = list(map(operand_as, values, dtypes))

    if _is_square(ufunc, operands):
        shape = common_shape(*(x.shape for x in operands))
        computed = p.broadcast(elementwise(np.square, operands[0]), shape)
    else:
        computed = loop(*operands)
    if out is None and where is True and ufunc.nout == 1:
        return TracedArray.holding(computed)
    results: Any = computed if ufunc.nout > 1 else (computed,)
    stored = [_store(each, target, where) for each, target in zip(results, targets, strict=True)]
    return tuple(stored) if ufunc.nout > 1 else stored[0]


def as_mask(where: Any) -> Operand:
    mask = to_operand(where)
    if mask.dtype != bool and isinstance(where, TracedArray | np.ndarray):
        raise TypeError(f"Cannot cast `where` from {mask.dtype} to bool by the rule 'safe'")
    return convert(mask, np.dtype(bool))


def _store(result: Operand, target: TracedArray | None, where: Any) -> TracedArray:
    if target is not None:
        result = convert(result, target.dtype)
    if where is not True:
        untouched = np.zeros((), result.dtype) if target is None else target.operand
        result = select(as_mask(where), result, untouched)
    if target is None:
        return TracedArray.holding(result)
    if not broadcasts_to(result.shape, target.shape):
        raise ValueError(
            f"non-broadcastable output operand with shape {target.shape} doesn't match the "
            f"broadcast shape {common_shape(result.shape, target.shape)}"
        )
    target.assign(p.broadcast(result, target.shape))
    return target


def _is_square(ufunc: np.ufunc, operands: list[Operand]) -> bool:
    if ufunc not in (np.power, np.float_power) or isinstance(exponent := operands[1], Var):
        return False
    return bool(np.all(compact(exponent) == 2))

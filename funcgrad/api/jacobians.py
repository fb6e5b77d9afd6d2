"""Full Jacobians and Hessians: a linear map, batched over a basis."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .. import runtime
from ..batching import batch_program
from ..compiler.schedule.memory import plan_memory
from ..control import Steps, scan
from ..control.custom.pullback import ForwardModeError
from ..control.nesting import close
from ..frontend.staging.linearization import ArgNums, Linearization, tangent_type
from ..frontend.staging.transformed import Function
from ..frontend.tracer.state import state
from ..ir import ArrayType, Operand, Program, Trace, TracingError, evaluate, prune, type_of
from ..ir.flags import Flags, presence, present, spread
from ..ir.footprint import peak_bytes, total_bytes
from ..options import current_options
from ..primitives import (
    Term,
    broadcast,
    convert,
    full,
    iota,
    moveaxis,
    reshape,
    select,
    slice_along,
    with_batch_axis,
    zeros,
)
from .replay import Replaying

Blocks = list[list[Operand]]
"""The derivative of each array of the result by each array of the arguments."""

Mode = Callable[[Linearization, bool], tuple[list[Operand], Blocks]]

_FEWEST_LANES = 8  # each pass computes again what the lanes share


def jacfwd(
    fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The Jacobian by forward mode, which suits functions with few inputs.

    It nests as the result does, and inside that as the argument. Each block has the axes of its
    output and then those of its input. With `has_aux`, the result is `(jacobian, aux)`. The
    arguments must be real, unless `holomorphic` promises a complex derivative.

    >>> jacfwd(lambda t: t * np.array([1.0, 2.0, 3.0]))(5.0)
    array([1., 2., 3.])
    """
    return Replaying(
        jacfwd,
        _jacobian_by(_forward),
        fun,
        argnums=argnums,
        has_aux=has_aux,
        holomorphic=holomorphic,
    )


def jacrev(
    fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """Like `jacfwd`, by reverse mode, which suits functions with few outputs.

    The result must be real, unless `holomorphic`. Each row is a gradient as `grad` gives it.

    >>> jacrev(lambda x: x[:2] * x[2])(np.array([1.0, 2.0, 3.0]))
    array([[3., 0., 1.],
           [0., 3., 2.]])
    """
    return Replaying(
        jacrev,
        _jacobian_by(_reverse),
        fun,
        argnums=argnums,
        has_aux=has_aux,
        holomorphic=holomorphic,
    )


def jacobian(
    fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """Like `jacfwd` and `jacrev`, by the cheaper of the modes that `fun` supports.

    Where an input and an output differ in precision, their block has the higher one.

    >>> jacobian(lambda x: x**2)(np.array([1.0, 2.0]))
    array([[2., 0.],
           [0., 4.]])
    """
    return Replaying(
        jacobian,
        _jacobian_by(_cheaper),
        fun,
        argnums=argnums,
        has_aux=has_aux,
        holomorphic=holomorphic,
    )


def hessian(
    fun: Function, argnums: ArgNums = 0, has_aux: bool = False, holomorphic: bool = False
) -> Function:
    """The second derivatives, as `jacfwd(jacrev(fun))` gives them.

    >>> hessian(lambda x: x[0] ** 2 * x[1])(np.array([1.0, 2.0]))
    array([[4., 2.],
           [2., 0.]])
    """
    return Replaying(
        hessian, _hessian, fun, argnums=argnums, has_aux=has_aux, holomorphic=holomorphic
    )


def _hessian(fun: Function, args: Sequence[Any], kwargs: Mapping[str, Any], **options: Any) -> Any:
    try:
        return jacfwd(jacrev(fun, **options), **options)(*args, **kwargs)
    except ForwardModeError:
        return jacrev(jacrev(fun, **options), **options)(*args, **kwargs)


def _jacobian_by(mode: Mode) -> Function:
    def apply(*call: Any, argnums: ArgNums, has_aux: bool, holomorphic: bool) -> Any:
        fun, args, kwargs = call
        linearized = Linearization(fun, args, kwargs, argnums, has_aux=has_aux)
        outputs, blocks = mode(linearized, holomorphic)
        nested = linearized.staged.result.fill(map(linearized.template.results, blocks))
        return (nested, *linearized.staged.extras(outputs)) if has_aux else nested

    return apply


def _forward(linearized: Linearization, holomorphic: bool) -> tuple[list[Operand], Blocks]:
    linearized.require_derivative(holomorphic=holomorphic, real="inputs")
    outputs, slopes = _apply_to_basis(
        linearized.in_one_pass(),
        linearized.operands,
        linearized.types,
        linearized.output_count,
    )
    blocks = []
    for y, columns in zip(
        linearized.staged.result_types, spread(slopes, linearized.live), strict=True
    ):
        blocks.append(
            [
                _block(None if columns is None else moveaxis(columns[k], 0, y.ndim), y, x, y)
                for k, x in enumerate(linearized.types)
            ]
        )
    return outputs, blocks


def _reverse(linearized: Linearization, holomorphic: bool) -> tuple[list[Operand], Blocks]:
    linearized.require_derivative(holomorphic=holomorphic, real="outputs")
    types = linearized.staged.result_types
    seeds = list(itertools.compress(types, linearized.live))
    outputs, residuals = linearized.forward()
    with Trace() as trace:
        known = [trace.new_input(type_of(x)) for x in residuals]
        totals = linearized.derived.pull(known, [trace.new_input(type) for type in seeds])
        pullback = prune(trace.finish(present(totals))[0])
    sums = spread(_apply_to_basis(pullback, residuals, seeds, 0)[1], presence(totals))
    return outputs, [
        [
            _block(None if k is None or rows is None else rows[k], y, x, x)
            for x, rows in zip(linearized.types, sums, strict=True)
        ]
        for y, k in zip(types, spread(range(len(seeds)), linearized.live), strict=True)
    ]


def _cheaper(linearized: Linearization, holomorphic: bool) -> tuple[list[Operand], Blocks]:
    types = linearized.staged.result_types
    rows = sum(y.size for y in itertools.compress(types, linearized.live))
    columns = sum(x.size for x in linearized.types)
    first, second = (_forward, _reverse) if columns <= rows else (_reverse, _forward)
    try:
        outputs, blocks = first(linearized, holomorphic)
    except TracingError:  # an operation lacks a rule for that mode, or complex values rule it out
        outputs, blocks = second(linearized, holomorphic)
    return outputs, [
        [
            convert(block, np.promote_types(tangent_type(y).dtype, x.dtype))
            for x, block in zip(linearized.types, row, strict=True)
        ]
        for y, row in zip(types, blocks, strict=True)
    ]


def _block(entries: Operand | None, y: ArrayType, x: ArrayType, like: ArrayType) -> Operand:
    shape = y.shape + x.shape
    if entries is None:
        return zeros(ArrayType(shape, tangent_type(like).dtype))
    return reshape(entries, shape)


def _apply_to_basis(
    program: Program, known: list[Operand], types: list[ArrayType], primal_count: int
) -> tuple[list[Operand], Blocks]:
    """Run a program on `known` and on every unit vector of the arrays of `types` together.

    Gives its first `primal_count` outputs as they are. Each other output comes in one part for
    each of `types`, whose leading axis runs over that array's elements.
    """
    starts = [0, *itertools.accumulate(type.size for type in types)]
    size, flags = starts[-1], (False,) * len(known) + (True,) * len(types)

    def one_pass(lanes: int, first: Operand | None) -> list[Operand]:
        pairs = zip(starts, types, strict=False)
        basis = [_unit_vectors(lanes, first, start, type) for start, type in pairs]
        batched = batch_program(program, lanes, flags)
        outputs = evaluate(batched.program, known + basis)
        images = with_batch_axis(lanes, outputs[primal_count:], batched.batched[primal_count:])
        return [*outputs[:primal_count], *images]

    passes = _count_passes(program, flags, size, primal_count, lambda: one_pass(size, None))
    if passes == 1:
        outputs = one_pass(size, None)
    else:
        # The last pass may run past the basis, on vectors of zeros, whose images are cut off.
        lanes = math.ceil(size / passes)
        carry = [zeros(type) for type in program.output_types[:primal_count]]
        firsts = [np.arange(0, size, lanes, dtype=np.int64)]
        count = len(firsts[0])
        steps = Steps.fixed(count)
        outputs = scan(lambda _, rows: one_pass(lanes, rows[0]), carry, firsts, steps)
        outputs[primal_count:] = [
            reshape(y, (count * lanes, *y.shape[2:])) for y in outputs[primal_count:]
        ]
    parts = [range(*bounds) for bounds in itertools.pairwise(starts)]
    images = [[slice_along(y, 0, part) for part in parts] for y in outputs[primal_count:]]
    return outputs[:primal_count], images


def _count_passes(
    program: Program,
    flags: Flags,
    size: int,
    primal_count: int,
    single_pass: Callable[[], list[Operand]],
) -> int:
    """One, unless the batched intermediates would be large and would dwarf the result."""
    if size <= _FEWEST_LANES:
        return 1
    result = size * total_bytes(program.output_types[primal_count:])
    options = current_options()
    allowed = max(options.jacobian_bytes, options.jacobian_overhead * result)
    batched = batch_program(program, size, flags).program
    basis = total_bytes(itertools.compress(batched.input_types, flags))
    needed = basis + peak_bytes(batched) - peak_bytes(program)
    if needed <= allowed:
        return 1
    if state.is_for_jit:
        # The compiler may fold a whole basis away, and with it most of the work. Ask it.
        (whole,), _ = close([lambda _: single_pass()], [])
        if plan_memory(runtime.kernel_for(whole).lowered).arena_bytes <= allowed:
            return 1
    per_pass = max(options.jacobian_bytes // 2, result)
    return min(math.ceil(needed / per_pass), math.ceil(size / _FEWEST_LANES))


def _unit_vectors(lanes: int, first: Operand | None, start: int, type: ArrayType) -> Operand:
    """The identity's rows from `first` and columns from `start`, as a formula, not an array."""
    flat = ArrayType((lanes, type.size), type.dtype)
    rows, columns = Term(iota(flat.shape, 0)), Term(iota(flat.shape, 1))
    if first is not None:
        rows = rows + Term(broadcast(first, flat.shape))
    diagonal = rows == (columns + start if start else columns)
    return reshape(select(diagonal.operand, full(flat, 1), zeros(flat)), (lanes, *type.shape))

"""From a function of one vector to the program that fills its sparse Jacobian."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .. import primitives as p
from ..batching import batch_program
from ..control import Steps, scan
from ..control.custom.pullback import ForwardModeError, require_forward_mode
from ..ir import ArrayType, Operand, Program, evaluate, memoized, prune, record
from ..ir.trace import outside_traces
from ..options import current_options
from ..primitives import Term
from ..primitives.shape import or_zeros
from ..singular import Differentiated
from .colouring import Colouring, colour, colour_symmetric
from .pattern import Vector, find_pattern

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Plan(NamedTuple):
    pattern: csr_array
    colouring: Colouring


def _live(function: Program) -> tuple[bool, ...]:
    return (False,) * (len(function.inputs) - 1) + (True,)


@memoized
def pushforward(function: Program, watched: bool = False) -> Program:
    """`(inputs, tangent of the last) -> tangent of the output`."""
    jvp = Differentiated(function, _live(function), (True,), watched=watched).in_one_pass()
    return prune(jvp, jvp.outputs[1:] or [p.zeros(function.output_types[0])])


@memoized
def pullback(function: Program, watched: bool = False) -> Program:
    """`(inputs, cotangent of the output) -> cotangent of the last input`."""

    def pull(*arguments: Operand) -> list[Operand]:
        derived = Differentiated(function, _live(function), (True,), watched=watched)
        _, saved = derived.forward(arguments[:-1], {})
        (total,) = derived.pull(saved, arguments[-1:] * derived.jvp.live[0])
        return [or_zeros(total, function.input_types[-1])]

    return prune(record(pull, function.input_types + function.output_types))


def make_plan(function: Program, *, symmetric: bool) -> Plan:
    with outside_traces():
        try:
            require_forward_mode(forward := pushforward(function))
        except ForwardModeError:
            pattern = find_pattern(pullback(function)).T.tocsr()
            return Plan(pattern, colour(pattern, forward=False))
        pattern = find_pattern(forward)
    if not symmetric:
        return Plan(pattern, colour(pattern))
    pattern = pattern.multiply(pattern.T).tocsr()  # what one side rules out is zero on both
    pattern.sort_indices()
    return Plan(pattern, colour_symmetric(pattern))


def fill(function: Program, operands: list[Operand], colouring: Colouring) -> Operand:
    """The Jacobian's stored entries at `operands`, in the pattern's order."""
    dtype = function.outputs[0].dtype
    modes = zip((pushforward, pullback), colouring[:2], colouring.counts, strict=True)
    passes = [
        _compressed(mode(function, watched=True), operands, colours, count)
        for mode, colours, count in modes
        if count
    ]
    if not passes:
        evaluate(prune(function, []), operands)  # its checks still raise
        return p.zeros(ArrayType((0,), dtype))
    results = p.concatenate([p.convert(each, dtype) for each in passes], 0)
    places = colouring.places.astype(np.int32 if results.size < 2**31 else np.int64)
    return p.gather(results, [p.convert(places, np.int64)], (0,))


def _compressed(linear: Program, operands: list[Operand], colours: Vector, count: int) -> Operand:
    """For each colour, the linear map applied to ones in that colour's places; flattened."""
    arrays = [linear.inputs[-1], *(y for each in linear.equations for y in each.outputs)]
    most_lanes = current_options().most_sparse_batch // max(x.size for x in arrays)
    rounds = math.ceil(count / max(1, most_lanes))
    lanes = math.ceil(count / rounds)
    type = ArrayType((lanes, len(colours)), linear.inputs[-1].dtype)
    batched = batch_program(linear, lanes, _live(linear))

    def images(_: list[Operand], first: list[Operand]) -> list[Operand]:
        own = Term(p.convert(p.iota((lanes, 1)), np.int32))
        own = own + Term(p.broadcast(first[0], (lanes, 1))) if first else own
        pair = (Term(p.broadcast(x, type.shape)) for x in (own.operand, colours.astype(np.int32)))
        seeds = p.select(operator.eq(*pair).operand, p.full(type, 1), p.zeros(type))
        results = evaluate(batched.program, [*operands, seeds])
        return p.with_batch_axis(lanes, results, batched.batched)

    firsts = np.arange(0, count, lanes, dtype=np.int32)
    steps = Steps.fixed(rounds)
    (stack,) = scan(images, [], [firsts], steps) if rounds > 1 else images([], [])
    size = count * linear.outputs[0].size  # the last round may have lanes to spare
    return p.slice_along(p.reshape(stack, (stack.size,)), 0, range(size))

"""The solution of a linear system. Its tangent and its cotangent solve systems too."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from ... import primitives as p
from ...autodiff import backpropagate, jvp_program, linearize_program
from ...ir import Operand, Program, evaluate, memoized, prune, record, type_of
from ...ir.flags import Flags, presence, present, spread
from ...primitives import Accumulator, Term
from ...primitives.linear import add_tangents
from ...primitives.shape import or_zeros
from ..custom.linearity import Degree, find_linearity
from .primitive import Problem, Tangents

Lazy = Callable[[], Program]


class LinearSystem(Problem):
    """Finds the `x` that `matvec` maps to `b`. A vector is a list of `size` arrays.

    Every program maps `(*constants, *vector)` to a vector, after which `program` may give more.
    The derivative in the constants comes from `matvec` alone.
    """

    def __init__(
        self, name: str, size: int, program: Program, matvec: Lazy, transpose_solve: Lazy
    ) -> None:
        super().__init__(name, program)
        self.num_linear = size
        self.matvec, self.transpose_solve = map(functools.cache, (matvec, transpose_solve))

    def tangents(
        self, operands: list[Operand], results: list[Operand], tangents: Tangents
    ) -> Tangents:
        # A x = b, so A dx = db - dA x.
        size, count = self.num_linear, len(operands) - self.num_linear
        constants, x, changes = operands[:count], results[:size], tangents[:count]
        shifts: Tangents = [None] * size
        if present(changes):
            jvp = jvp_program(self.matvec(), presence(changes) + (False,) * size)
            slopes = prune(jvp.program, jvp.program.outputs[size:])
            found = evaluate(slopes, constants + x + present(changes))
            shifts = spread(map(p.negative, found), jvp.live)
        right = list(map(add_tangents, tangents[count:], shifts))
        if not present(right):
            return [None] * len(results)
        dx = self._forwards.solve([*constants, *map(or_zeros, right, map(type_of, x))])
        return [*dx, *[None] * (len(results) - size)]

    def transpose(self, known: list[Operand], cotangents: list[Operand]) -> list[Operand]:
        size = self.num_linear
        backwards = LinearSystem(
            self.__name__,
            size,
            _for_derivatives(self.transpose_solve(), size),
            lambda: transposed_map(self.matvec(), size),
            lambda: self.program,
        )
        return backwards.solve(known + cotangents[:size])

    def polish(self, operands: list[Operand], results: list[Operand]) -> list[Operand]:
        """One step of iterative refinement."""
        constants, x = operands[: -self.num_linear], results[: self.num_linear]
        pairs = zip(
            operands[-self.num_linear :], evaluate(self.matvec(), constants + x), strict=True
        )
        residual = [(Term(b) - Term(y)).operand for b, y in pairs]
        steps = evaluate(self._forwards.program, constants + residual)
        return [(Term(y) + Term(dy)).operand for y, dy in zip(x, steps, strict=True)] + results[
            len(x) :
        ]

    @property
    def _forwards(self) -> LinearSystem:
        program = _for_derivatives(self.program, self.num_linear)
        return LinearSystem(
            self.__name__, self.num_linear, program, self.matvec, self.transpose_solve
        )


@memoized
def _for_derivatives(solve: Program, size: int) -> Program:
    """The solution alone. For a zero tangent it is zero, where an iteration may give 0 / 0."""

    def solution(*inputs: Operand) -> list[Operand]:
        moves = Term(np.array(False))
        for b in inputs[len(inputs) - size :]:
            if b.size:
                moves |= Term(p.reduce((Term(b) != 0).operand, "maximum", tuple(range(b.ndim))))
        x = evaluate(prune(solve, solve.outputs[:size]), inputs)
        return [p.select(p.broadcast(moves.operand, y.shape), y, p.zeros(type_of(y))) for y in x]

    return record(solution, solve.input_types)


def _vector_flags(program: Program, size: int) -> Flags:
    return (False,) * (len(program.inputs) - size) + (True,) * size


def is_linear_map(program: Program, size: int) -> bool:
    """Whether its first `size` outputs are linear in its last `size` inputs by construction."""
    degrees = find_linearity(program, tuple(map(Degree, _vector_flags(program, size)))).outputs
    return all(degree is Degree.LINEAR for degree in degrees[:size])


@memoized
def transposed_map(program: Program, size: int) -> Program:
    """The transpose of a program that maps `(*constants, *vector)` linearly to a like vector."""
    program, count = prune(program, program.outputs[:size]), len(program.inputs) - size
    flags, types = _vector_flags(program, size), program.input_types
    parts, live = linearize_program(program, flags, None), jvp_program(program, flags, None).live

    def pull(*inputs: Operand) -> list[Operand]:
        origin = [*inputs[:count], *map(p.zeros, types[count:])]
        residuals = parts.residuals(origin, evaluate(parts.known, origin))
        sums = list(map(Accumulator, types[count:]))
        given = [y for y, flag in zip(inputs[count:], live, strict=True) if flag]
        backpropagate(parts.linear, [*residuals, *sums], given)
        return [or_zeros(each.value, each.type) for each in sums]

    return prune(record(pull, types))

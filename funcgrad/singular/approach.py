"""Moving the points of differentiation in a program, by a small or an infinitesimal step."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import primitives as p
from ..ir import (
    Equation,
    Operand,
    Primitive,
    Program,
    bind,
    interpret,
    memoized,
    prune,
    rebind,
    record,
)
from ..ir.dtypes import is_complex
from ..primitives import Term
from ..primitives.check import check_p
from ..primitives.elementwise import standard, where
from ..primitives.ties import patience_p, point_p
from .series import epsilon_p

Replacement = Callable[[Equation, list[Operand]], Sequence[Operand]]


def replacing(program: Program, replacements: Mapping[Primitive, Replacement]) -> Program:
    """The program with other equations in place of those of some primitives, at any depth."""
    if replacements.keys().isdisjoint(program.primitives):
        return program

    def within(param: Any) -> Any:
        if type(param) is tuple:
            return tuple(map(within, param))
        return replacing(param, replacements) if isinstance(param, Program) else param

    def apply(equation: Equation, operands: list[Operand]) -> Sequence[Operand]:
        if equation.primitive in replacements:
            return replacements[equation.primitive](equation, operands)
        params = {name: within(param) for name, param in equation.params.items()}
        return rebind(equation._replace(params=params), operands)

    pruned = prune(program)
    return prune(record(lambda *xs: interpret(pruned, xs, apply, lambda x: x), pruned.input_types))


@functools.lru_cache(maxsize=2)
def _sizes(seed: int, shape: tuple[int, ...], *, are_complex: bool) -> tuple[Any, Any, Any]:
    rng = np.random.default_rng(seed)
    first, second, third = rng.uniform(0.5, 1.5, (3, *shape))
    if are_complex:
        up, across = rng.uniform(0.5, 1.5, (2, *shape))
        first, second = first + 1j * up, second - 1j * across
    signs = 1 - 2 * ((np.arange(first.size) + seed) % 2)
    return first, signs.reshape(shape) * second, third


class Direction(NamedTuple):
    """A sum of three fixed vectors. Their sizes are random, so that every tie is broken."""

    up: int = 0
    alternating: int = 0
    inward: int = 0  # towards zero, and so away from a bound such as 1

    def vector(self, x: Any, seed: int) -> Any:
        """The direction at the term `x`."""
        shape, dtype = x.operand.shape, x.operand.dtype
        first, second, third = _sizes(seed, shape, are_complex=is_complex(dtype))
        total = self.up * first + self.alternating * second if self.alternating else self.up * first
        fixed = Term(np.asarray(total, dtype))
        if not self.inward:
            return fixed
        sizes = Term(np.asarray(self.inward * third, dtype))
        return fixed - np.sign(standard(x)) * sizes

    def __neg__(self) -> Direction:
        return Direction(*(-weight for weight in self))


UP, ACROSS, ACROSS_AND_UP = Direction(up=1), Direction(alternating=1), Direction(1, 1)


def fine_steps(eps: float) -> tuple[float, ...]:
    """For an input that is zero, and so gives no scale. The first that rounding keeps is taken."""
    return (1e-60, 1e-45, 1e-33, 1e-21) if eps < 1e-10 else (1e-15, 1e-10)


def nudged(x: Any, direction: Direction, seed: int, step: float | Term) -> Any:
    """The term `x`, moved by a small part of its size, or of 1 where it is zero."""
    size = Term(p.convert(abs(x).operand, x.operand.dtype))
    return x + step * where(x == 0, 1, size) * direction.vector(x, seed)


def approaching(program: Program, direction: Direction, step: float | None = None) -> Program:
    """The program at a point nearby, by default an infinitesimal ε away."""

    def move(equation: Equation, operands: list[Operand]) -> list[Operand]:
        x, seed = Term(operands[0]), equation.params["seed"]
        if step is not None:
            return [nudged(x, direction, seed, step).operand]
        epsilon = p.broadcast(bind(epsilon_p, dtype=x.operand.dtype), x.operand.shape)
        # A step of 1 in an input in joules would drown the other inputs' terms.
        size = Term(p.convert(np.minimum(abs(standard(x)), 1).operand, x.operand.dtype))
        size = where(size == 0, 1, size)
        return [(x + Term(epsilon) * (size * direction.vector(x, seed))).operand]

    return replacing(without_checks(program), {point_p: move})


def _false(equation: Equation, operands: list[Operand]) -> list[Operand]:
    return [p.zeros(equation.outputs[0].type)]


@memoized
def without_checks(program: Program) -> Program:
    """It gives NaN where the function itself would raise, or a solver would all but never end."""
    return replacing(program, {check_p: lambda *_: [], patience_p: _false})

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
from ..primitives.ties import patience_p, point_p, settle_p
from .series import Heading

Replacement = Callable[[Equation, list[Operand]], Sequence[Operand]]
Mark = tuple[int, tuple[int, ...]]  # the seed and the shape of a point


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


def least_step(eps: float) -> float:
    """Just clear of underflow, which its square is not."""
    return 1e-290 if eps < 1e-10 else 1e-35


def move_at(x: Any, direction: Direction, seed: int, power: float = 1) -> Any:
    """A step for the term `x`: a `power` of its size, or 1 where it is zero."""
    size = Term(p.convert((abs(x) ** power).operand, x.operand.dtype))
    return where(np.isfinite(x), where(x == 0, 1, size) * direction.vector(x, seed), 0)


def nudged(x: Any, direction: Direction, seed: int, step: float | Term) -> Any:
    return x + step * move_at(x, direction, seed)


def approaching(program: Program, direction: Direction, step: float) -> Program:
    """The program at a point nearby."""

    def move(equation: Equation, operands: list[Operand]) -> list[Operand]:
        return [nudged(Term(operands[0]), direction, equation.params["seed"], step).operand]

    return replacing(without_checks(program), {point_p: move})


def mark_of(point: Equation) -> Mark:
    return point.params["seed"], point.outputs[0].shape


def heading(direction: Direction, factors: Mapping[Mark, Any]) -> Heading:
    """For series, with the usual step of each point times its factor."""

    def along(point: Equation, x: Any) -> Any:
        move = move_at(Term(x), direction, point.params["seed"]).operand
        return np.asarray(move * factors.get(mark_of(point), 1), x.dtype)

    return along


def following(program: Program) -> Program:
    """With inner points that barely move, and so stay on the side that the outer one is on."""

    def marked(point: Equation, operands: list[Operand]) -> list[Operand]:
        return rebind(point._replace(params={**point.params, "follows": True}), operands)

    return replacing(program, {point_p: marked})


@memoized
def unsettled(program: Program) -> Program:
    """With the chain rule's slopes for its inner derivatives."""
    return replacing(program, {settle_p: lambda equation, xs: xs[-equation.params["count"] :]})


def _false(equation: Equation, operands: list[Operand]) -> list[Operand]:
    return [p.zeros(equation.outputs[0].type)]


@memoized
def without_checks(program: Program) -> Program:
    """It gives NaN where the function itself would raise, or a solver would all but never end."""
    return replacing(program, {check_p: lambda *_: [], patience_p: _false})

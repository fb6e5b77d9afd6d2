"""An interpreter for programs whose values are series. What does not move stays an array.

Linear and bilinear primitives act on the coefficients. Any other is expanded by its own `jvp`
rule: f(x(ε)) is f(x(0)) plus the integral of the tangent, which is found with one term fewer.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from ...autodiff import jvp_program
from ...control import cond_p, scan_p, while_p
from ...control.loops import LoopParams
from ...control.solver.primitive import solver_p
from ...ir import (
    ArrayType,
    Equation,
    Primitive,
    Program,
    TracingError,
    bind,
    has_derivative,
    interpret,
    prune,
    record,
    type_of,
)
from ...ir.flags import Flags, spread
from ...primitives import Term, zeros
from ...primitives.tapes import map_rows_p
from ...primitives.ties import point_p
from . import arithmetic
from .arithmetic import CONSTANT, NONFINITE, Array, Series
from .compositions import COMPOSITIONS
from .rounding import as_computed
from .rules import RULES, Breaks

Value = Any  # an array, a series, or for a tape a list of rows
Solve = Callable[[Equation, list[Value]], list[Value]]  # for solvers, whose steps mean nothing here
Heading = Callable[[Equation, Array], Array]  # how far a point at this value moves for each ε

_MOST_STEPS = 100_000  # outside its domain, a `while` may never meet its end


class EndlessLoopError(Exception):
    """A loop does not end near the point."""


class Interpreter:
    def __init__(
        self,
        precision: int,
        breaks: Breaks,
        heading: Heading,
        solve: Solve | None,
        *,
        rounds: bool,
        observe: Callable[[Series], None] = lambda _: None,
    ) -> None:
        """If it `rounds`, constant terms are what the program computes, and not what it means."""
        self.precision, self.breaks, self._rounds = precision, breaks, rounds
        self._heading, self._solve, self._observe = heading, solve, observe
        self.has_kept_rounding = False  # whether that has left a value which would have cancelled
        self.eps = 0.0  # the least precision of any series so far
        self._depth = precision  # how many more times a primitive may be expanded by its rule
        self._expansions: dict[Hashable, tuple[Any, list[Value]]] = {}

    def run(self, program: Program, arguments: Sequence[Value]) -> list[Value]:
        return interpret(program, arguments, self._apply, lambda array: array)

    def _apply(self, equation: Equation, operands: list[Value]) -> Sequence[Value]:
        primitive, params = equation.primitive, equation.params
        if primitive is point_p and self._depth == self.precision:
            return [self._seen(self._moved(equation, *operands))]
        if primitive is scan_p or primitive is while_p:
            return self._loop(LoopParams.of(params), operands)
        if primitive is map_rows_p:
            masks, tapes = operands[: params["num_masks"]], operands[params["num_masks"] :]
            rows = range(max(len(x) if isinstance(x, list) else 0 for x in tapes))
            types = params["body"].input_types[len(masks) :]
            return [[self.run(params["body"], masks + _rows(tapes, k, types))[0] for k in rows]]
        if primitive is cond_p:
            return self.run(params["branches"][int(operands[0])], operands[1:])
        if self._solve and (primitive is solver_p or primitive.traits.trusted):
            return self._solve(equation, operands)
        if primitive.traits.call and not (primitive.traits.custom_rule and _is_opaque(equation)):
            return self.run(params["program"], operands)
        if not any(isinstance(x, Series) for x in operands):
            return _evaluate(equation, operands)
        results = self._on_series(equation, operands)
        if self._rounds and self._depth == self.precision:
            meant, results = results, as_computed(equation, operands, results)
            self.has_kept_rounding = self.has_kept_rounding or any(map(_revived, meant, results))
        return list(map(self._seen, results))

    def _seen(self, y: Value) -> Value:
        if isinstance(y, Series) and self._depth == self.precision:
            self.eps = max(self.eps, float(np.finfo(y.dtype).eps))
            self._observe(y)
        return _simplest(y)

    def _moved(self, point: Equation, x: Value) -> Series:
        step = self._heading(point, np.asarray(_standard(x)))
        start = self._lift(x)
        there = start + Series([(1, 0)], step[None], self.precision)
        return there.marked(start.is_limit) if self._rounds else there

    def _on_series(self, equation: Equation, operands: list[Value]) -> Sequence[Value]:
        primitive, name = equation.primitive, equation.primitive.name.removeprefix("complex_")
        if name in RULES:
            lifted = [self._lift(x) if has_derivative(x.dtype) else x for x in operands]
            found = RULES[name](equation, self.breaks, *lifted)
            if found is not None:
                return found if primitive.multiple_results else [found]
        if name in COMPOSITIONS:
            return self.run(_composed(name, *map(type_of, equation.operands)), operands)
        if primitive.traits.identity:
            return operands
        moving = {k for k, x in enumerate(operands) if isinstance(x, Series)}
        floats = {k for k, x in enumerate(operands) if has_derivative(x.dtype)}
        is_linear = primitive.traits.linear
        for positions in (floats, moving) if is_linear and not primitive.multiple_results else ():
            if is_linear and is_linear(equation, positions):
                return [self._linear(equation, operands, sorted(positions))]
        if primitive.traits.elementwise and self._depth == self.precision:
            return self._expand_what_moves(equation, operands)
        return self._expand(equation, operands)

    def _lift(self, x: Value) -> Series:
        return Series.of(x, self.precision)

    def _linear(self, equation: Equation, operands: list[Value], positions: list[int]) -> Series:
        def apply(*terms: Array) -> Array:
            replaced = dict(zip(positions, terms, strict=True))
            return _evaluate(equation, [replaced.get(k, x) for k, x in enumerate(operands)])[0]

        is_sum = "add" in (equation.params.get("op"), equation.params.get("mode"))
        series = (self._lift(operands[k]) for k in positions)
        return arithmetic.linear(apply, *series, is_sum=is_sum)

    def _expand_what_moves(self, equation: Equation, operands: list[Value]) -> list[Value]:
        """Leave out the elements that stand still, and those outside the domain."""
        (limit,) = _evaluate(equation, [_standard(x) for x in operands])
        moving = [x for x in operands if isinstance(x, Series)]
        moves = functools.reduce(np.logical_or, map(_moves, moving)) & ~np.isnan(limit)
        if moves.all() or not has_derivative(limit.dtype):
            return self._expand(equation, operands)
        for x in moving:
            x.need_more(x.is_unknown())
        if not moves.any():
            return [limit]
        parts = [
            Series(x.orders, x.coefficients[:, moves], x.precision)
            if isinstance(x, Series)
            else x[moves]
            for x in operands
        ]
        (part,) = map(self._lift, self._expand(equation, parts))
        coefficients = np.zeros((len(part.orders), *moves.shape), part.dtype)
        coefficients[:, moves] = part.coefficients
        whole = Series(part.orders, coefficients, self.precision)
        return [arithmetic.select(moves, whole, self._lift(limit))]

    def _expand(self, equation: Equation, operands: list[Value]) -> list[Value]:
        identities = (id(x) if isinstance(x, Series) else _contents(x) for x in operands)
        key = equation.primitive, tuple(equation.params.items()), self._depth, *identities
        if key not in self._expansions:  # rules use their own primitive, and each other's
            self._expansions[key] = operands, self._integrated(equation, operands)
        results = self._expansions[key][1]
        if self._depth == self.precision:
            self._expansions.clear()
        return results

    def _integrated(self, equation: Equation, operands: list[Value]) -> list[Value]:
        moving = [x for x in operands if isinstance(x, Series)]
        for x in moving:
            x.need_more(x.is_unknown())
        limits = _evaluate(equation, [_standard(x) for x in operands])
        if equation.primitive.name in ("sin", "cos"):
            limits = [_without_rounding_of_pi(limits[0], _standard(operands[0]))]
        live = tuple(isinstance(x, Series) for x in operands)
        types, params = tuple(map(_type, operands)), tuple(equation.params.items())
        rule = tangents_of(equation.primitive, params, types, live) if self._depth else None
        if rule is None:  # it is taken to be continuous
            rest = _remainder(equation, moving)
            return [rest(self._lift(y)) if has_derivative(y.dtype) else y for y in limits]
        self._depth -= 1
        try:
            slopes = self.run(rule[0], [*operands, *map(arithmetic.log_derivative, moving)])
        finally:
            self._depth += 1
        return [
            y if slope is None else arithmetic.log_integral(self._lift(slope)) + y
            for y, slope in zip(limits, spread(slopes, rule[1]), strict=True)
        ]

    def _loop(self, loop: LoopParams, operands: list[Value]) -> list[Value]:
        count, inputs = loop.operands(operands)
        constants, carry, xs = loop.inputs(inputs)
        rows = range(int(count[0]) if count else _MOST_STEPS)
        types = loop.inputs(loop.body.input_types)[2]
        stacks: list[list[Value]] = [[] for _ in loop.stack_types]
        for row in reversed(rows) if loop.reverse else rows:
            if loop.condition and not self.run(loop.condition, constants + carry)[0]:
                break
            step = self.run(loop.body, constants + carry + _rows(xs, row, types))
            carry, ys = loop.outputs(step)
            for stack, y in zip(stacks, ys, strict=True):
                stack.append(y)
        else:
            if loop.condition:
                raise EndlessLoopError
        in_order = (stack[::-1] if loop.reverse else stack for stack in stacks)
        return carry + list(map(self._stacked, in_order, loop.stack_types))

    def _stacked(self, rows: list[Value], type: ArrayType) -> Value:
        if type.is_tape:
            return rows
        if not any(isinstance(x, Series) for x in rows):
            return np.array(rows, type.dtype).reshape(type.shape)
        return arithmetic.stacked([*map(self._lift, rows)])


def _without_rounding_of_pi(wave: Array, angle: Array) -> Array:
    """At the float nearest to π the cosine is -1, so it must turn there too."""
    rounding = np.finfo(wave.dtype).eps
    return np.where(abs(wave) < np.minimum(rounding * abs(angle), rounding**0.5), 0, wave)


def _evaluate(equation: Equation, arrays: Sequence[Any]) -> list[Array]:
    result = equation.primitive.evaluate(*arrays, **equation.params)
    return [*map(np.asarray, result if equation.primitive.multiple_results else [result])]


def _is_opaque(equation: Equation) -> bool:
    return any(each.traits.opaque for each in equation.params["program"].primitives)


def _standard(x: Value) -> Any:
    return x.standard() if isinstance(x, Series) else x


def _type(x: Value) -> ArrayType:
    return ArrayType(x.shape, x.dtype)


def _moves(x: Series) -> Array:
    changes = x.part(lambda order: order != NONFINITE and order != CONSTANT).coefficients
    return np.asarray((changes != 0).any(0))


def _revived(meant: Value, computed: Value) -> bool:
    is_series = isinstance(meant, Series) and meant.coefficients is not computed.coefficients
    return is_series and bool(np.any((meant.term(CONSTANT) == 0) & (computed.term(CONSTANT) != 0)))


def _simplest(x: Value) -> Value:
    is_still = isinstance(x, Series) and {NONFINITE, CONSTANT}.issuperset(x.orders)
    return x.standard() if is_still and not np.isnan(x.term(CONSTANT)).any() else x


def _contents(x: Array) -> Hashable:
    return x.shape, x.dtype, x.tobytes() if x.size < 64 else id(x)


def _rows(stacks: list[Value], row: int, types: list[ArrayType]) -> list[Value]:
    def row_of(stack: Value, type: ArrayType) -> Value:
        if isinstance(stack, Series):
            own = stack.holding({order: c[row, ...] for order, c in stack.terms()})
            return _simplest(own.marked(np.broadcast_to(stack.is_limit, stack.shape)[row, ...]))
        if isinstance(stack, list):  # past its end a tape reads as zeros
            return stack[row] if row < len(stack) else zeros(type)
        return zeros(type) if type_of(stack).is_tape else stack[row, ...]

    return list(map(row_of, stacks, types))


def _remainder(equation: Equation, moving: list[Series]) -> Callable[[Series], Series]:
    """Adds to a result a remainder that is as large as the operands' movement."""
    sums = arithmetic.Sums()
    for x in moving:
        for order, c in x.terms():
            if order not in (NONFINITE, CONSTANT):
                moves = c != 0 if equation.primitive.traits.elementwise else np.any(c != 0)
                sums.add(order if order > CONSTANT else (0, 1), np.where(moves, np.nan, 0))
    sums.add(CONSTANT, np.zeros(moving[0].shape if equation.primitive.traits.elementwise else ()))
    rest = sums.total(moving[0].precision)

    def add(y: Series) -> Series:
        terms = {order: np.broadcast_to(c, y.shape).astype(y.dtype) for order, c in rest.terms()}
        return y + y.holding(terms)

    return add


@functools.lru_cache(maxsize=256)
def _composed(name: str, *types: ArrayType) -> Program:
    return record(lambda *xs: [COMPOSITIONS[name](*map(Term, xs)).operand], types)


@functools.lru_cache(maxsize=256)
def tangents_of(
    primitive: Primitive, params: tuple[Any, ...], types: tuple[ArrayType, ...], live: Flags
) -> tuple[Program, Flags] | None:
    """The program of a primitive's tangents and which results have one, if it has such a rule."""

    def applied(*operands: Any) -> Any:
        result = bind(primitive, *operands, **dict(params))
        return result if primitive.multiple_results else [result]

    try:
        jvp = jvp_program(record(applied, types), live)
    except TracingError:
        return None
    if {"pullback", "missing_derivative"} & {each.name for each in jvp.program.primitives}:
        return None
    return prune(jvp.program, jvp.program.outputs[len(jvp.live) :]), jvp.live

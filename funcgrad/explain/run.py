"""One run of a program, forward and backward, that keeps every value and every gradient.

Calls, checkpoints and the branch that is taken are inlined. A loop stays one operation, which
keeps the carry of each step and runs a step again when it is asked for. A tape is shown as an
array, in which rows of unequal lengths are padded with zeros.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..autodiff import jvp_program
from ..control import cond_p, scan_p, while_p
from ..control.loops import LoopParams
from ..ir import ArrayType, Equation, Program, attributed_to, evaluate, interpret, type_of
from ..ir.tapes import length_of, read_rows
from ..primitives.tapes import map_rows_p
from ..primitives.ties import (
    choice_p,
    crowd_p,
    point_p,
    refinement_p,
    settle_p,
    standard_p,
    tolerance_p,
)
from .rules import Array, Rules, results_of

Cotangents = Sequence[Array | None]


class Value:
    """An array of the run. It is `live` if a derivative with respect to an input flows into it."""

    __slots__ = ("array", "gradient", "is_limit", "live", "producer")

    def __init__(self, array: Array, live: bool = False, producer: Operation | None = None) -> None:
        self.array, self.live, self.producer = array, live, producer
        self.gradient: Array | None = None  # while it is zero
        self.is_limit = False  # if so, the gradient is not the one that the chain rule gave

    def receive(self, share: Array | None) -> None:
        if self.live and share is not None:
            self.gradient = total(self.gradient, fitted(share, self.array.shape))


def fitted(x: Array, shape: tuple[int, ...]) -> Array:
    """The rows of a tape, cut or padded to a shape. Any other array has that shape already."""
    if x.shape == shape or x.ndim != len(shape):
        return x
    result, common = np.zeros(shape, x.dtype), tuple(map(slice, map(min, x.shape, shape)))
    result[common] = x[common]
    return result


def _stacked(rows: Sequence[Array], type: ArrayType) -> Array:
    if not rows:
        empty = _stacked([], type.row) if type.is_tape else np.empty(*type)
        return np.empty((0, *empty.shape), empty.dtype)
    shape = tuple(map(max, zip(*(row.shape for row in rows), strict=True)))
    return np.stack([fitted(row, shape) for row in rows])


def _shown(array: Array) -> Array:
    if not type_of(array).is_tape:
        return array
    rows = read_rows(array, length_of(array))
    return _stacked([_shown(rows[k, ...]) for k in range(len(rows))], type_of(array).row)


def _constant(array: Array) -> Value:
    return Value(_shown(array))


def total(x: Array | None, y: Array | None) -> Array | None:
    return y if x is None else x if y is None else np.asarray(x + y)


class Operation:
    """An equation, applied to values."""

    __slots__ = ("equation", "hides", "operands", "residuals", "results", "rule")

    def __init__(self, equation: Equation, operands: list[Value], rules: Rules) -> None:
        self.equation, self.operands = equation, operands
        self.hides = False  # whether a zero hid an infinite derivative here
        arrays, live = self._forward(rules)
        self.results = [Value(x, flag, self) for x, flag in zip(arrays, live, strict=True)]

    def _forward(self, rules: Rules) -> tuple[list[Array], Sequence[bool]]:
        arrays, live = [x.array for x in self.operands], tuple([x.live for x in self.operands])
        if not any(live):
            return results_of(self.equation, arrays), [False] * len(self.equation.outputs)
        self.rule = rules.of(self.equation, live)
        results, self.residuals = self.rule.forward(arrays)
        return results, self.rule.live_results

    def pull(self, cotangents: Cotangents) -> list[Array | None]:
        """Each operand's share of any cotangents of the results."""
        with np.errstate(all="ignore"), attributed_to(self.equation.source):
            return self.rule.pull(self.residuals, cotangents)[0]

    def backward(self, gradients: Cotangents) -> list[Array | None]:
        """`pull` for the results' actual gradients. Notes whether a zero hid an infinity."""
        shares, self.hides = self.rule.pull(self.residuals, gradients)
        return shares

    @property
    def gradients(self) -> list[Array | None]:
        return [result.gradient for result in self.results]


class Run:
    """Runs a program forward when it is made."""

    def __init__(self, program: Program, inputs: list[Value], rules: Rules) -> None:
        self.inputs, self._rules = inputs, rules
        self.operations: list[Operation] = []
        self.seeds: Cotangents = []
        with np.errstate(all="ignore"):
            self.outputs = interpret(program, inputs, self._apply, _constant)

    def _apply(self, equation: Equation, operands: list[Value]) -> list[Value]:
        primitive = equation.primitive
        if primitive.traits.call and not primitive.traits.custom_rule:
            return interpret(equation.params["program"], operands, self._apply, _constant)
        if primitive is cond_p:
            taken = equation.params["branches"][int(operands[0].array)]
            return interpret(taken, operands[1:], self._apply, _constant)
        if primitive in (choice_p, crowd_p, point_p, refinement_p, standard_p, tolerance_p):
            return operands
        if primitive is settle_p:  # it is shown only where it changes the slopes
            slopes, arrays = operands[-len(equation.outputs) :], [x.array for x in operands]
            if all(x.array is y for x, y in zip(slopes, results_of(equation, arrays), strict=True)):
                return slopes
        kind = Loop if primitive in (scan_p, while_p, map_rows_p) else Operation
        self.operations.append(kind(equation, operands, self._rules))
        return self.operations[-1].results

    def backward(self, seeds: Cotangents) -> Run:
        """Give every value its gradient, from the cotangents of the outputs."""
        self.seeds = seeds
        with np.errstate(all="ignore"):
            for output, seed in zip(self.outputs, seeds, strict=True):
                output.receive(seed)
            for operation in reversed(self.operations):
                gradients = operation.gradients
                if any(gradient is not None for gradient in gradients):
                    shares = operation.backward(gradients)
                    for operand, share in zip(operation.operands, shares, strict=True):
                        operand.receive(share)
        return self


class Loop(Operation):
    """A scan or a while loop. Its operands end with the constants, the carry and the xs.

    Those are `given`, and line up with the inputs of a step, among which `carry` is a slice.
    """

    def _forward(self, rules: Rules) -> tuple[list[Array], Sequence[bool]]:
        params = self.equation.params
        if self.equation.primitive is map_rows_p:
            loop = LoopParams(params["body"], params["num_masks"], num_carry=0)
            count, self.given = list[Value](), self.operands
            self.count = max(len(x.array) for x in self.given[loop.num_constants :])
        else:
            loop = LoopParams.of(params)
            count, self.given = loop.operands(self.operands)
            self.count = max(0, int(count[0].array)) if count else 0
        for x in self.given[loop.carry.stop :]:  # past its end, a tape reads as zeros
            x.array = fitted(x.array, (max(self.count, len(x.array)), *x.array.shape[1:]))
        self.body, self.carry, self.carried = loop.body, loop.carry, loop.num_carry
        self.offset, self._rules = len(count), rules
        self.hiding_steps: list[int] = []
        self._seeds: dict[int, Cotangents] = {}
        self._last_pull: tuple[list[bytes | None], list[Array | None]] | None = None

        def live_after(live: tuple[bool, ...]) -> tuple[bool, ...]:
            return jvp_program(self.body, live).live

        self._live = loop.settle([x.live for x in self.given], live_after)
        return self._take_steps(), self._live[self.carry] + live_after(self._live)[self.carried :]

    def _take_steps(self) -> list[Array]:
        self._carries = [[x.array for x in self.given[self.carry]]]
        made: list[list[Array]] = []
        while self._takes(len(made)):
            outputs = [x.array for x in self._run(len(made)).outputs]
            self._carries.append(outputs[: self.carried])
            made.append(outputs[self.carried :])
        self.count = len(made)
        made = [made[self.row(step)] for step in range(self.count)]
        types = enumerate(self.body.output_types[self.carried :])
        return self._carries[-1] + [_stacked([rows[k] for rows in made], type) for k, type in types]

    def _takes(self, step: int) -> bool:
        if "condition" not in self.equation.params:
            return step < self.count
        return bool(evaluate(self.equation.params["condition"], self._arguments(step))[0])

    def row(self, step: int) -> int:
        """The row of xs and ys that belongs to a step."""
        return self.count - 1 - step if self.equation.params.get("reverse") else step

    def _arguments(self, step: int) -> list[Array]:
        constants = [x.array for x in self.given[: self.carry.start]]
        rows = [x.array[self.row(step), ...] for x in self.given[self.carry.stop :]]
        return constants + self._carries[step] + rows

    def _run(self, step: int) -> Run:
        return Run(self.body, list(map(Value, self._arguments(step), self._live)), self._rules)

    def step(self, step: int) -> Run:
        """One step, with the gradients of the whole function's result."""
        return self._run(step).backward(self._seeds.get(step, [None] * len(self.results)))

    def rows_of(self, stacks: Cotangents, step: int) -> list[Array | None]:
        return [None if stack is None else stack[self.row(step), ...] for stack in stacks]

    def pull(self, cotangents: Cotangents) -> list[Array | None]:
        # Every edge into the loop asks the same question, and one sweep answers them all.
        key = [None if x is None else x.tobytes() for x in cotangents]
        if self._last_pull is None or self._last_pull[0] != key:
            with np.errstate(all="ignore"):
                self._last_pull = key, self._sweep(cotangents, {}, [])
        return self._last_pull[1]

    def backward(self, gradients: Cotangents) -> list[Array | None]:
        shares = self._sweep(gradients, self._seeds, self.hiding_steps)
        self.hides = bool(self.hiding_steps)
        self.hiding_steps.reverse()
        return shares

    def _sweep(
        self, cotangents: Cotangents, seeds: dict[int, Cotangents], hiding_steps: list[int]
    ) -> list[Array | None]:
        constants: list[Array | None] = [None] * self.carry.start
        carry, ys = list(cotangents[: self.carried]), cotangents[self.carried :]
        xs: list[Any] = [np.zeros_like(x.array) for x in self.given[self.carry.stop :]]
        for step in reversed(range(self.count)):
            seeds[step] = carry + self.rows_of(ys, step)
            run = self._run(step).backward(seeds[step])
            shares = [x.gradient for x in run.inputs]
            given = zip(shares, self._arguments(step), strict=True)
            shares = [x if x is None else fitted(x, like.shape) for x, like in given]
            constants, carry = list(map(total, constants, shares)), shares[self.carry]
            for stack, share in zip(xs, shares[self.carry.stop :], strict=True):
                if share is not None:
                    stack[self.row(step)] = share
            if any(operation.hides for operation in run.operations):
                hiding_steps.append(step)
        return [*[None] * self.offset, *constants, *carry, *xs]

"""Simplifies a program on arrays: inlines calls, shares repeats, folds constants, and takes
out of each loop what does not change in it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ...ir import Equation, Operand, Primitive, Program, Var, has_derivative, interpret
from ...ir.trace import run
from ..loop_ir.expressions import ONE_INSTRUCTION
from .dce import trim

_INLINED = {"call", "custom_jvp", "custom_vjp", "forward_only"}
_VIEWS = {"broadcast", "reshape", "transpose", "window"}
_LARGEST_CHEAP_FOLD = 1024
_LOOP_BODIES = {"scan": ("body",), "while": ("condition", "body")}


def simplify(program: Program) -> Program:
    return trim(_simplified(trim(program), {}))


def _simplified(program: Program, known: Mapping[int, Operand]) -> Program:
    """A copy in which the inputs at the positions in `known` are read as those constants."""
    inputs = tuple(Var(var.type) for var in program.inputs)
    simplifier = _Simplifier()
    outputs = simplifier.inline(program, [known.get(k, var) for k, var in enumerate(inputs)])
    return Program(inputs, tuple(simplifier.equations), tuple(outputs))


def _identity(operand: Operand) -> Hashable:
    if isinstance(operand, Var):
        return operand
    if operand.size <= 16 or not any(operand.strides):
        return operand.shape, operand.dtype, operand.flat[:16].tobytes()
    return operand.shape, operand.dtype, operand.strides, operand.ctypes.data


def _is_simple(equation: Equation) -> bool:
    """Whether it ends, and does nothing but give its results."""
    has_programs = next(equation.subprograms(), None) is not None
    return not (equation.has_effect or has_programs or equation.primitive.name == "callback")


class _Simplifier:
    def __init__(self) -> None:
        self.equations: list[Equation] = []
        self._seen: dict[Hashable, Sequence[Operand]] = {}

    def inline(self, program: Program, arguments: Sequence[Operand]) -> list[Operand]:
        return interpret(program, arguments, self._apply, lambda array: array)

    def _apply(self, equation: Equation, given: Sequence[Operand]) -> Sequence[Operand]:
        name, params, operands = equation.primitive.name, equation.params, tuple(given)
        if name in _INLINED:
            return self.inline(params["program"], operands)
        if name == "stop_gradient":
            return operands
        if name == "checkpoint":
            # As a lone branch it shares nothing with the forward pass, and waits for its turn.
            branch = {"branches": (params["program"],)}
            lone = equation._replace(primitive=Primitive.registry["cond"], params=branch)
            return self._apply(lone, (np.zeros((), np.int64), *operands))
        if name == "cond" and not isinstance(operands[0], Var) and len(params["branches"]) > 1:
            return self.inline(params["branches"][int(operands[0])], operands[1:])
        if _can_fold(equation, operands):
            result = run(equation.primitive, operands, params)
            return result if equation.primitive.multiple_results else [result]
        key = (name, tuple(map(_identity, operands)), tuple(params.items()))
        if key not in self._seen:
            if name in _LOOP_BODIES:
                operands, params = self._hoist(name, operands, params)
            elif name == "cond":
                known = {k: x for k, x in enumerate(operands[1:]) if not isinstance(x, Var)}
                params = {"branches": tuple(_simplified(b, known) for b in params["branches"])}
            outputs = tuple([Var(var.type) for var in equation.outputs])
            self._seen[key] = outputs
            self.equations.append(
                Equation(equation.primitive, operands, outputs, params, equation.source)
            )
        return self._seen[key]

    def _hoist(
        self, name: str, operands: tuple[Operand, ...], params: Any
    ) -> tuple[tuple[Operand, ...], dict[str, Any]]:
        """Compute before the loop what reads its constants alone, and pass that in instead."""
        start = int(name == "scan")  # after the count
        count = params["num_constants"]
        constants = operands[start : start + count]
        known = {k: x for k, x in enumerate(constants) if not isinstance(x, Var)}
        bodies = {key: _simplified(params[key], known) for key in _LOOP_BODIES[name]}
        outside: dict[Var, Operand] = {}
        inside: dict[str, list[Equation]] = {}
        for key, body in bodies.items():
            outside.update(zip(body.inputs, constants, strict=False))
            inside[key] = []
            for equation in body.equations:
                variables = [x for x in equation.operands if isinstance(x, Var)]
                if _is_worth_hoisting(equation) and all(x in outside for x in variables):
                    moved = tuple(
                        outside[x] if isinstance(x, Var) else x for x in equation.operands
                    )
                    outside.update(zip(equation.outputs, self._apply(equation, moved), strict=True))
                else:
                    inside[key].append(equation)
        params = {**params, "num_constants": len(outside)}
        for key, body in bodies.items():
            params[key] = Program(
                (*outside, *body.inputs[count:]), tuple(inside[key]), body.outputs
            )
        return (*operands[:start], *outside.values(), *operands[start + count :]), params


def _is_worth_hoisting(equation: Equation) -> bool:
    # An iota costs nothing where it is used, and would be stored if it were passed in.
    return _is_simple(equation) and equation.primitive.name != "iota"


def _can_fold(equation: Equation, operands: Sequence[Any]) -> bool:
    """Whether all operands are constants, and the result takes no more memory than they do."""
    if not operands or any(isinstance(x, Var) for x in operands) or not _is_simple(equation):
        return False
    if equation.primitive.name in _VIEWS:
        return True
    if equation.primitive.name == "power" and not has_derivative(operands[0].dtype):
        return False  # NumPy raises on a negative exponent, which is the job of a check
    held = sum(x.size if all(x.strides) else 1 for x in operands)
    size = sum(var.size for var in equation.outputs)
    if size > _LARGEST_CHEAP_FOLD and equation.primitive.name in ONE_INSTRUCTION:
        return False  # reading one more array would cost more than the instruction
    return size <= held

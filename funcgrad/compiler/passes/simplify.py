"""Simplifies a program on arrays: inlines calls, shares repeats, folds constants, and takes
out of each loop what does not change in it."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from ...control import checkpoint_p, cond_p, scan_p, while_p
from ...control.dce import trim
from ...control.loops import LoopParams, hoist
from ...control.nesting import with_inputs
from ...ir import Equation, Operand, Program, Var, interpret
from ...ir.cse import application_key
from ...ir.trace import run
from ...ir.traits import is_speculatable
from .accumulations import without_round_trips
from .sums import with_known_sums

_LARGEST_CHEAP_FOLD = 1024


def simplify(program: Program) -> Program:
    return trim(_simplified(trim(program), {}))


def _simplified(program: Program, known: Mapping[int, Operand]) -> Program:
    """A copy in which the inputs at the positions in `known` are read as those constants."""
    inputs = tuple(Var(var.type) for var in program.inputs)
    simplifier = _Simplifier()
    outputs = simplifier.inline(program, [known.get(k, var) for k, var in enumerate(inputs)])
    shared = Program(inputs, tuple(simplifier.equations), tuple(outputs))
    return with_known_sums(without_round_trips(shared))


def _is_simple(equation: Equation) -> bool:
    """Whether it ends, and does nothing but give its results."""
    has_programs = next(equation.subprograms(), None) is not None
    return not (equation.has_effect or has_programs or equation.primitive.traits.opaque)


class _Simplifier:
    def __init__(self) -> None:
        self.equations: list[Equation] = []
        self._seen: dict[Hashable, Sequence[Operand]] = {}

    def inline(self, program: Program, arguments: Sequence[Operand]) -> list[Operand]:
        return interpret(program, arguments, self._apply, lambda array: array)

    def _apply(self, equation: Equation, given: Sequence[Operand]) -> Sequence[Operand]:
        primitive, params, operands = equation.primitive, equation.params, tuple(given)
        if primitive.traits.identity:
            return operands
        if primitive is checkpoint_p:
            # As a lone branch it shares nothing with the forward pass, and waits for its turn.
            branch = {"branches": (params["program"],)}
            lone = equation._replace(primitive=cond_p, params=branch)
            return self._apply(lone, (np.zeros((), np.int64), *operands))
        if primitive.traits.call:
            return self.inline(params["program"], operands)
        if primitive is cond_p and not isinstance(operands[0], Var) and len(params["branches"]) > 1:
            return self.inline(params["branches"][int(operands[0])], operands[1:])
        if _can_fold(equation, operands):
            result = run(primitive, operands, params)
            return result if primitive.multiple_results else [result]
        key = application_key(primitive, operands, params)
        if key not in self._seen:
            if primitive is scan_p or primitive is while_p:
                operands, params = self._hoist(LoopParams.of(params), operands)
            elif primitive is cond_p:
                known = {k: x for k, x in enumerate(operands[1:]) if not isinstance(x, Var)}
                params = {"branches": tuple(_simplified(b, known) for b in params["branches"])}
            outputs = tuple([Var(var.type) for var in equation.outputs])
            self._seen[key] = outputs
            self.equations.append(Equation(primitive, operands, outputs, params, equation.source))
        return self._seen[key]

    def _hoist(
        self, loop: LoopParams, operands: tuple[Operand, ...]
    ) -> tuple[tuple[Operand, ...], dict[str, Any]]:
        """Compute before the loop what reads its constants alone, and pass that in instead."""
        count, inputs = loop.operands(operands)
        constants, carry, xs = loop.inputs(inputs)
        known = {k: x for k, x in enumerate(constants) if not isinstance(x, Var)}
        outside: dict[Var, Operand] = {}

        def hoisted(program: Program) -> Program:
            body = _simplified(program, known)
            outside.update(zip(body.inputs, constants, strict=False))
            before, each_step = hoist(body.equations, set(outside), _is_worth_hoisting)
            for equation in before:
                moved = [outside[x] if isinstance(x, Var) else x for x in equation.operands]
                outside.update(zip(equation.outputs, self._apply(equation, moved), strict=True))
            return Program(body.inputs[len(constants) :], tuple(each_step), body.outputs)

        params = loop.as_params()
        programs = {key: hoisted(x) for key, x in params.items() if isinstance(x, Program)}
        params |= {key: with_inputs(x, [*outside, *x.inputs]) for key, x in programs.items()}
        return (*count, *outside.values(), *carry, *xs), params | {"num_constants": len(outside)}


def _is_worth_hoisting(equation: Equation) -> bool:
    # What has no operands, an iota, is free where it is used, and would be stored if passed in.
    return _is_simple(equation) and bool(equation.operands)


def _can_fold(equation: Equation, operands: Sequence[Any]) -> bool:
    """Whether all operands are constants, and the result takes no more memory than they do."""
    if not operands or any(isinstance(x, Var) for x in operands) or not _is_simple(equation):
        return False
    if equation.primitive.traits.view:
        return True
    if equation.primitive.traits.fusible and not is_speculatable(equation):
        return False  # NumPy raises on a negative integer power, which is the job of a check
    held = sum(x.size if all(x.strides) else 1 for x in operands)
    size = sum(var.size for var in equation.outputs)
    if size > _LARGEST_CHEAP_FOLD and equation.primitive.traits.instructions == 1:
        return False  # reading one more array would cost more than the instruction
    return size <= held

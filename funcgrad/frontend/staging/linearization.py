"""A function staged at the point where it is to be differentiated."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, Literal

import numpy as np

from ... import tree
from ...control.custom.pullback import require_forward_mode
from ...ir import (
    ArrayType,
    Operand,
    Program,
    TracingError,
    current_source,
    current_trace,
    evaluate,
    has_derivative,
)
from ...ir.dtypes import is_complex
from ...ir.flags import Flags, present, spread
from ...primitives.shape import or_zeros
from ...singular import Differentiated
from ..tracer import TracedArray, is_weak
from ..tracer.state import state
from .boundary import separate, to_input
from .derived import rederive
from .neighbours import stage_around
from .options import positions_in
from .stage import Arguments, Input, stage, were_same
from .transformed import Function, name_of

ArgNums = int | Sequence[int]

_COMPLEX_FIXES = {
    "inputs": "Use jacrev or jvp, take the real and imaginary parts as two arguments",
    "outputs": "Return .real or abs of it, use jacfwd or vjp",
}


class Linearization:
    """Stages `fun` in the arguments that `argnums` picks; the others reach it as they are.

    With `kept`, the arguments are copied, since the derivative is taken after the call returns.
    """

    def __init__(
        self,
        fun: Function,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: ArgNums,
        *,
        has_aux: bool,
        kept: bool = False,
    ) -> None:
        self.name, single = name_of(fun), not np.iterable(argnums)
        positions = argument_positions(fun, argnums, len(args))
        given = tuple(args[position] for position in positions)
        picked = tree.map(_int_as_float, given)
        parts = [_differentiable(fun, x, k, kept) for x, k in zip(picked, positions, strict=True)]
        leaves, self.template = separate(picked[0] if single else picked)
        primals = [operand for part in parts for operand in part]

        def arrange(tracers: list[Any]) -> Arguments:
            rederive(filled := self.template.fill(tracers), given[0] if single else given)
            replaced = dict(zip(positions, [filled] if single else filled, strict=True))
            return [replaced.get(k, arg) for k, arg in enumerate(args)], kwargs

        inputs = [Input.of(y, x, x) for x, y in zip(primals, leaves, strict=True)]
        is_same = functools.partial(_refuse_if_same, inputs)
        run = functools.partial(stage, fun, arrange=arrange, has_aux=has_aux, is_same=is_same)
        self.staged = staged = run(inputs) if state.is_in_solver else stage_around(run, inputs)
        self.types = [each.type for each in inputs]
        self.operands: list[Operand] = [*staged.captured, *primals]
        self.output_count = len(staged.program.outputs)
        live = (False,) * len(staged.captured) + (True,) * len(primals)
        wanted = tuple(k < staged.result.array_count for k in range(self.output_count))
        # A solver deals with its own NaNs, and a jvp rule must stay transposable.
        self.derived = Differentiated(
            staged.program,
            live,
            wanted,
            watched=not state.is_in_solver,
            linear=state.is_in_jvp_rule,
        )

    @property
    def live(self) -> Flags:
        """Which arrays of the result depend differentiably on the arguments."""
        return self.derived.jvp.live[: self.staged.result.array_count]

    def require_derivative(self, *, holomorphic: bool, real: Literal["inputs", "outputs"]) -> None:
        """Refuse dtypes with which one number for each input and output would not be the slope."""
        sides = {"inputs": self.types, "outputs": self.staged.result_types}
        if holomorphic:
            for side, types in sides.items():
                if found := [type for type in types if not is_complex(type.dtype)]:
                    raise TracingError(
                        f"{current_source()}: holomorphic=True needs complex {side}, but one of "
                        f"those of {self.name} is {found[0]}. Convert it, or leave the option out."
                    )
        elif found := [type for type in sides[real] if is_complex(type.dtype)]:
            raise TracingError(
                f"{current_source()}: this derivative needs real {real}, but one of those of "
                f"{self.name} is {found[0]}. {_COMPLEX_FIXES[real]}, or pass holomorphic=True if "
                "the function is holomorphic."
            )

    def forward(self) -> tuple[list[Operand], list[Operand]]:
        """Run the forward pass, for the function's outputs and the residuals."""
        # Inside a trace, a value in place of its variable would cut the outer derivative.
        values = self.staged.values if current_trace() is None else {}
        return self.derived.forward(self.operands, values)

    def in_one_pass(self) -> Program:
        """The program from the operands and their tangents to the outputs and theirs."""
        require_forward_mode(self.derived.jvp.program)
        return self.derived.in_one_pass()

    def forward_with(self, tangents: Sequence[Any]) -> tuple[list[Operand], Any]:
        """The function's outputs and the result's tangent, in one pass that saves nothing."""
        program = self.in_one_pass()
        results = evaluate(program, [*self.operands, *self._tangents_in(tangents)])
        return results[: self.output_count], self._tangents_out(results[self.output_count :])

    def push_forward(self, residuals: list[Operand], tangents: Sequence[Any]) -> Any:
        """The result's tangent, from the residuals of `forward`."""
        require_forward_mode(self.derived.parts.linear)
        return self._tangents_out(self.derived.push(residuals, self._tangents_in(tangents)))

    def pull_back(self, residuals: list[Operand], cotangents: Sequence[Operand | None]) -> Any:
        """The arguments' cotangents, from the residuals of `forward`."""
        sums = self.derived.pull(residuals, list(compress(cotangents, self.live)))
        return self.template.results(map(or_zeros, sums, self.types))

    def _tangents_in(self, tangents: Sequence[Any]) -> list[Operand]:
        return present(self.template.match(tuple(tangents), self.types, "tangents"))

    def _tangents_out(self, slopes: list[Operand]) -> Any:
        types = map(tangent_type, self.staged.result_types)
        return self.staged.result.results(map(or_zeros, spread(slopes, self.live), types))


def _refuse_if_same(inputs: Sequence[Input], position: int, other: Any) -> bool:
    """Moving one of the two would change the answer, and so the branch that is taken."""
    if were_same(inputs, position, other):
        raise TracingError(
            f"{current_source()}: this `is` finds that a differentiated argument and another value "
            "are one object, so the derivative in one alone is not defined. Pass a copy, or "
            "differentiate lambda x: f(x, x)."
        )
    return False


def tangent_type(type: ArrayType) -> ArrayType:
    """The type in which a derivative is given. That of an integer or a bool is a float64 zero."""
    return type if has_derivative(type.dtype) else ArrayType(type.shape, np.dtype(np.float64))


def argument_positions(fun: Function, picked: ArgNums, count: int) -> list[int]:
    argnums = positions_in("argnums", picked)
    for argnum in argnums:
        if not -count <= argnum < count:
            raise TracingError(
                f"{current_source()}: argnums={argnum} asks for a derivative of {name_of(fun)} in "
                f"an argument that the call lacks: it has {count} positional ones. Pass what is "
                "differentiated by position."
            )
    positions = [argnum % count for argnum in argnums]
    if len(set(positions)) < len(positions):
        raise ValueError(f"{current_source()}: argnums={argnums} repeats an argument.")
    return positions


def _int_as_float(leaf: Any) -> Any:
    """A Python int, traced or not, is differentiated as a float."""
    is_int = leaf.dtype.kind == "i" if isinstance(leaf, TracedArray) else type(leaf) is int
    return leaf * 1.0 if is_int and is_weak(leaf) else leaf


def _differentiable(fun: Function, argument: Any, position: int, kept: bool) -> list[Operand]:
    leaves, template = separate(argument)
    root = f"args[{position}]"

    def refusal(path: str, found: Any, fix: str) -> TracingError:
        return TracingError(
            f"{current_source()}: {name_of(fun)} cannot be differentiated with respect to {path}, "
            f"which is of type {found}. {fix}, or keep it out of what is differentiated."
        )

    for k, static in template.statics.items():
        path = template.structure.paths(root)[k]
        raise refusal(path, type(static).__name__, "Use arrays, floats and containers of them")
    operands = [to_input(leaf, kept=kept) for leaf in leaves]
    for k, operand in enumerate(operands):
        if not has_derivative(operand.dtype):
            raise refusal(template.array_paths(root)[k], operand.dtype, "Convert it to float")
    return operands

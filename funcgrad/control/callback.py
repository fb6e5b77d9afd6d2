"""A Python function that a program calls on its values when it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from ..ir import ArrayType, Operand, Primitive, TracingError, bind, current_source
from ..ir.flags import Flags
from ..ir.traits import Traits
from ..primitives.tapes import batched_type

Function = Callable[..., list[Any]]
Types = tuple[ArrayType, ...]

# Its cost is unknown, so it counts as too high ever to repeat.
_TRAITS = Traits(
    cost=lambda _: 2**40, linear=None, speculatable=False, opaque=True, takes_complex=True
)

callback_p = Primitive("callback", _TRAITS, multiple_results=True)
"""Its `function` takes ndarrays, and gives a list of ndarrays that have the `result_types`."""

callback_p.infer = lambda *types, function, result_types: list(result_types)
callback_p.evaluate = lambda *arrays, function, result_types: function(*arrays)


@callback_p.rule
def _callback_jvp(*duals: Any, function: Function, result_types: Types) -> NoReturn:
    raise TracingError(
        f"{current_source()}: pure_callback({function.__name__}) has no derivative. Call it from "
        "a function with a custom_jvp or custom_vjp rule, or pass its arguments through "
        "stop_gradient."
    )


@callback_p.rule
def _callback_batch(
    size: int,
    operands: list[Operand],
    batched: list[bool],
    *,
    function: Function,
    result_types: Types,
) -> tuple[list[Operand], Flags]:
    types = tuple(batched_type(type, size) for type in result_types)

    def each_lane(*arrays: Any) -> list[Any]:
        stacks = [np.empty(*type) for type in types]
        for lane in range(size):
            given = [x[lane, ...] if flag else x for x, flag in zip(arrays, batched, strict=True)]
            for stack, result in zip(stacks, function(*given), strict=True):
                stack[lane] = result
        return stacks

    each_lane.__name__ = function.__name__
    return bind(callback_p, *operands, function=each_lane, result_types=types), (True,) * len(types)

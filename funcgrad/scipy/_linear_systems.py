"""Linear systems that SciPy's compiled code solves, with the derivative of the exact solution."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .. import primitives as p
from ..frontend.staging.closure import convert_closure
from ..frontend.staging.linear_system import solve_system
from ..frontend.tracer import TracedArray, to_operand
from ..ir import ArrayType
from ..primitives.linalg.matrices import for_each
from ..primitives.routine import Routine

Array = Any
Map = Callable[[Array], Array]


def run(routine: Routine, *arrays: Array, like: list[Any]) -> list[Array]:
    """The routine's results, as constants with the shapes and dtypes of those in `like`."""
    operands = [p.stop_gradient(to_operand(x)) for x in arrays]
    types = [ArrayType(x.shape, x.dtype) for x in like]
    return list(map(TracedArray.holding, routine.apply(operands, types)))


def solve_linear(name: str, matvec: Map, solve: Map, transpose_solve: Map, b: Array) -> Array:
    """`solve(b)`, differentiated in `b` and in what `matvec` closes over."""
    product, *solvers = (convert_closure(name, f, b) for f in (matvec, solve, transpose_solve))
    return solve_system(name, product, b, *solvers)


@dataclass(frozen=True, repr=False)
class _OnMatrices(Routine):
    function: Callable[..., Sequence[Any]]
    options: tuple[tuple[str, Any], ...]
    types: tuple[ArrayType, ...]

    def __call__(self, *stacks: Any) -> Sequence[Any]:
        return for_each(functools.partial(self.function, **dict(self.options)), self.types, *stacks)


def on_matrices(
    name: str, function: Callable[..., Any], /, *stacks: Array, like: list[Any], **options: Any
) -> list[Array]:
    """`run` a function of single matrices, which gives a list, along the stacks' leading axes."""
    types = tuple(ArrayType(x.shape, x.dtype) for x in like)
    return run(_OnMatrices(name, function, tuple(options.items()), types), *stacks, like=like)

"""A routine of a compiled library, which has no derivative of its own. A solver gives it one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..ir import ArrayType, Operand, Primitive, TracingError, bind, current_source
from ..ir.traits import Traits

Types = tuple[ArrayType, ...]


@dataclass(frozen=True)
class Routine:
    """A pure function of ndarrays. Equal routines compute the same."""

    name: str

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.name

    @property
    def takes_stacks(self) -> bool:
        """Whether its last operand may have more leading axes, which the results then get."""
        return False

    def apply(self, operands: Sequence[Operand], result_types: Sequence[ArrayType]) -> Any:
        return bind(routine_p, *operands, routine=self, result_types=tuple(result_types))


@dataclass(frozen=True, repr=False)
class _EachLane(Routine):
    single: Routine
    batched: tuple[bool, ...]
    result_types: Types

    def __call__(self, *arrays: Any) -> Sequence[Any]:
        stacks = [np.empty(*type) for type in self.result_types]
        for lane in range(len(stacks[0])):
            pairs = zip(arrays, self.batched, strict=True)
            results = self.single(*(x[lane, ...] if flag else x for x, flag in pairs))
            for stack, result in zip(stacks, results, strict=True):
                stack[lane] = result
        return stacks


_TRAITS = Traits(
    cost=lambda _: 2**40, linear=None, speculatable=False, library=True, takes_complex=True
)

routine_p = Primitive("routine", _TRAITS, multiple_results=True)
routine_p.infer = lambda *types, routine, result_types: list(result_types)


@routine_p.rule
def _routine_evaluate(*arrays: Any, routine: Routine, result_types: Types) -> list[Any]:
    pairs = zip(routine(*arrays), result_types, strict=True)
    return [np.asarray(x, type.dtype).reshape(type.shape) for x, type in pairs]


@routine_p.rule
def _routine_jvp(*duals: Any, routine: Routine, result_types: Types) -> NoReturn:
    raise TracingError(
        f"{current_source()}: {routine.name} has no derivative here. Pass its input through "
        "stop_gradient."
    )


@routine_p.rule
def _routine_batch(
    size: int,
    operands: list[Operand],
    batched: list[bool],
    *,
    routine: Routine,
    result_types: Types,
) -> tuple[list[Operand], list[bool]]:
    types = tuple(ArrayType((size, *type.shape), type.dtype) for type in result_types)
    if any(batched[:-1]) or not routine.takes_stacks:
        routine = _EachLane(routine.name, routine, tuple(batched), types)
    return routine.apply(operands, types), [True] * len(types)

"""The primitive that corrects slopes at a singular point, and passes them on at any other."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from .. import primitives as p
from ..autodiff import jvp_program, linearize_program, transpose_program
from ..batching.batch import batch_fully
from ..control.fingerprint import fingerprint
from ..ir import (
    ArrayType,
    Equation,
    Operand,
    Primitive,
    Program,
    Var,
    bind,
    current_source,
    evaluate,
    record,
)
from ..ir.flags import Flags
from ..ir.traits import Traits, per_element
from ..lazy import cached_property
from ..primitives import Term
from ..primitives.ties import point_p
from .approach import UP, approaching
from .limits import settle_slopes
from .watch import count_ties

_NUDGE = 2**-9  # large enough to break a tie at a turning point, even in single precision


def at_point(function: Program, live: Flags, depth: int = 0) -> Program:
    """The function with its `live` inputs marked. Nested derivatives differ in `depth`."""
    inputs = [Var(x.type) if flag else x for x, flag in zip(function.inputs, live, strict=True)]
    marks = [
        Equation(point_p, (new,), (old,), {"seed": 1000 * depth + k}, current_source())
        for k, (new, old) in enumerate(compress(zip(inputs, function.inputs, strict=True), live))
    ]
    return Program(tuple(inputs), (*marks, *function.equations), function.outputs)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Derivative:
    """Which derivative some slopes are. Its programs are made only if a call needs them.

    Their arguments are the function's inputs, and then the seeds: tangents or cotangents.
    """

    function: Program
    live: Flags
    wanted: Flags
    cotangents: Flags | None  # in reverse mode, which of the results with a tangent have one
    batches: tuple[tuple[int, Flags], ...] = ()  # innermost first, with the arguments' flags

    @cached_property
    def _key(self) -> Hashable:
        """Equal for a new trace of the same function, which can then share its kernel."""
        return (
            fingerprint(self.function, exact=True),
            self.live,
            self.wanted,
            self.cotangents,
            self.batches,
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Derivative) and self._key == other._key

    def __hash__(self) -> int:
        return hash((len(self.function.equations), self.live, self.batches))

    def __repr__(self) -> str:
        return "forward" if self.cotangents is None else "reverse"

    @cached_property
    def _results(self) -> list[int]:
        """The positions of the function's outputs that the slopes are made from."""
        live = jvp_program(self.function, self.live, self.wanted).live
        moving = list(compress(range(len(live)), live))
        return moving if self.cotangents is None else list(compress(moving, self.cotangents))

    @cached_property
    def _seed_types(self) -> list[ArrayType]:
        if self.cotangents is None:
            return list(compress(self.function.input_types, self.live))
        return [self.function.output_types[k] for k in self._results]

    def _recorded(self, apply: Any) -> Program:
        """The program of `apply(inputs, seeds)`, in all lanes."""
        count, types = len(self.live), self.function.input_types + self._seed_types
        program = record(lambda *xs: apply(list(xs[:count]), list(xs[count:])), types)
        return functools.reduce(lambda x, batch: batch_fully(x, *batch), self.batches, program)

    def _picked(self, outputs: Sequence[Operand]) -> list[Operand]:
        return [outputs[k] for k in self._results]

    @cached_property
    def values(self) -> Program:
        return self._recorded(lambda inputs, _: self._picked(evaluate(self.function, inputs)))

    @cached_property
    def values_and_slopes(self) -> Program:
        marked, count = at_point(self.function, self.live), len(self.function.outputs)

        def forward(inputs: list[Operand], seeds: list[Operand]) -> list[Operand]:
            results = evaluate(jvp_program(marked, self.live, self.wanted).program, inputs + seeds)
            return self._picked(results) + results[count:]

        def reverse(inputs: list[Operand], seeds: list[Operand]) -> list[Operand]:
            parts = linearize_program(marked, self.live, self.wanted)
            outputs = evaluate(parts.known, inputs)
            known = parts.residuals(inputs, outputs)
            linear = (False,) * len(known) + (True,) * sum(self.live)
            transposed = transpose_program(parts.linear, linear, self.cotangents or ())
            return self._picked(outputs) + evaluate(transposed.program, known + seeds)

        return self._recorded(forward if self.cotangents is None else reverse)

    @cached_property
    def is_isolated(self) -> Program:
        """Whether a tie ends near the point. One that lasts, as on the diagonal of a matrix of
        distances, is not singular: the function is constant there."""
        counting = count_ties(self.function, self.live, self.wanted)
        nearby = approaching(at_point(counting, self.live), UP, _NUDGE)

        def compare(inputs: list[Operand], _: list[Operand]) -> list[Operand]:
            if any(each.traits.opaque for each in nearby.primitives):  # it may refuse that point
                return [np.array(True)]
            here, there = (Term(evaluate(each, inputs)[0]) for each in (counting, nearby))
            return [(here != there).operand]

        return self._recorded(compare)

    def blame(self, masks: list[Any], seeds: Sequence[Any], slopes: Sequence[Any]) -> list[Any]:
        """The slopes that are made from the masked elements of the results."""
        if self.cotangents is None:
            return masks
        lanes, found = len(self.batches), np.array(False)
        for k, (mask, seed) in enumerate(zip(masks, seeds, strict=True), len(self.live)):
            shared = [axis for axis, (_, flags) in enumerate(self.batches[::-1]) if not flags[k]]
            is_used = mask & np.expand_dims(seed != 0, shared)
            found = found | is_used.any(tuple(range(lanes, mask.ndim)))
        return [np.broadcast_to(found.T, x.shape[::-1]).T for x in slopes]


_TRAITS = Traits(
    cost=per_element(1000), linear=None, speculatable=False, library=True, takes_complex=True
)

settle_p = Primitive("settle", _TRAITS, multiple_results=True)
"""Maps `(doubt, pole, *arguments, *slopes)` to the `count` slopes of a `derivative`."""

settle_p.infer = lambda *types, derivative, count: list(types[-count:])


def settle(
    derivative: Derivative,
    findings: Sequence[Operand],
    arguments: Sequence[Operand],
    slopes: Sequence[Operand],
) -> list[Operand]:
    if not slopes:
        return []
    return bind(settle_p, *findings, *arguments, *slopes, derivative=derivative, count=len(slopes))


@settle_p.rule
def _settle_evaluate(
    doubt: Any, pole: Any, *arrays: Any, derivative: Derivative, count: int
) -> Any:
    arguments, slopes = list(arrays[:-count]), list(arrays[-count:])
    if not (doubt.any() or pole.any()) or not np.any(evaluate(derivative.is_isolated, arguments)):
        return slopes
    values: Any = evaluate(derivative.values, arguments)
    blame = functools.partial(
        derivative.blame, seeds=arguments[len(derivative.live) :], slopes=slopes
    )
    return settle_slopes(derivative.values_and_slopes, arguments, values, slopes, blame)


@settle_p.rule
def _settle_jvp(
    primals: list[Operand], tangents: list[Operand | None], *, derivative: Derivative, count: int
) -> tuple[list[Operand], list[Operand | None]]:
    # The derivative that is now being taken will settle the tangents, as its own slopes.
    return bind(settle_p, *primals, derivative=derivative, count=count), tangents[-count:]


@settle_p.rule
def _settle_batch(
    size: int, operands: list[Operand], batched: list[bool], *, derivative: Derivative, count: int
) -> tuple[list[Operand], Flags]:
    batches = (*derivative.batches, (size, tuple(batched[2:-count])))
    slopes = p.with_batch_axis(size, operands[-count:], batched[-count:])
    in_lanes = dataclasses.replace(derivative, batches=batches)
    return settle(in_lanes, operands[:2], operands[2:-count], slopes), (True,) * count

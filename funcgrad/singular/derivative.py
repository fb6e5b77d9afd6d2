"""What a call at a singular point needs to know of its derivative."""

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
from ..control.loops import INDEX
from ..ir import (
    ArrayType,
    Equation,
    Operand,
    Program,
    Var,
    current_source,
    evaluate,
    prune,
    record,
)
from ..ir.flags import Flags
from ..lazy import cached_property
from ..primitives import Term
from ..primitives.ties import point_p
from .approach import UP, approaching, without_checks
from .cancelling import cancellation
from .families import possible_findings
from .findings import anywhere, both, when
from .watch import count_ties

LONG_STEP = 2**-9  # large enough to break a tie at a turning point, even in single precision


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

    def _recorded(self, apply: Any, extras: Sequence[ArrayType] = ()) -> Program:
        """The program of `apply(inputs, seeds + extras)`, in all lanes. Extras differ by lane."""
        count, types = len(self.live), [*self.function.input_types, *self._seed_types, *extras]
        program = record(lambda *xs: apply(list(xs[:count]), list(xs[count:])), types)
        for size, flags in self.batches:
            program = batch_fully(program, size, flags + (True,) * len(extras))
        return program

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
    def _counting(self) -> Program:
        counted = count_ties(self.function, self.live, self.wanted)
        return prune(counted, counted.outputs[-1:])

    @cached_property
    def ties(self) -> Program:
        """Counts the singular elements, with weights: such counts are only ever compared."""
        return self._recorded(lambda inputs, _: evaluate(self._counting, inputs))

    @cached_property
    def lasting_ties(self) -> Program:
        """Counts those that are still there a little way off."""
        nearby = approaching(at_point(self._counting, self.live), UP, LONG_STEP)
        return self._recorded(lambda inputs, _: evaluate(nearby, inputs))

    @cached_property
    def _cancellation(self) -> Program:
        counted = count_ties(self.function, self.live, self.wanted)
        outputs = [*self._picked(counted.outputs), counted.outputs[-1]]
        test = cancellation(prune(counted, outputs), self.live)
        return self._recorded(lambda inputs, rest: evaluate(test, inputs + rest[-2:]), [INDEX] * 2)

    def confirmed(self, findings: Sequence[Operand], arguments: Sequence[Operand]) -> list[Operand]:
        """The clash, doubt and pole that call for a limit, as far as a kernel can tell.

        A tie that lasts, as on the diagonal of a matrix of distances, is not singular.
        """
        if any(each.traits.opaque for each in self.lasting_ties.primitives):
            return list(findings)  # the user's own code may refuse another point
        here, there = (Term(evaluate(x, arguments)[0]) for x in (self.ties, self.lasting_ties))
        ends = anywhere((here != there).operand)
        lanes = p.broadcast(p.reshape(ends, (1,) * len(self.batches)), findings[0].shape)
        clash, doubt, pole = (both(x, lanes) for x in findings)

        def cancels() -> list[Operand]:
            (is_missed,) = evaluate(self._cancellation, [*arguments, here.operand, there.operand])
            return [both(clash, is_missed)]

        if possible_findings(self.function, self.live, self.wanted).clash:
            (clash,) = when(anywhere(clash), cancels, [clash])
        return [clash, doubt, pole]

    @cached_property
    def probe(self) -> Program:
        """Gives the values and slopes, and then the number of ties."""
        joined = record(
            lambda *xs: evaluate(self.values_and_slopes, xs) + evaluate(self.ties, xs),
            self.ties.input_types,
        )
        return without_checks(joined)

    def blame(self, masks: list[Any], arguments: Sequence[Any], slopes: Sequence[Any]) -> list[Any]:
        """The slopes that are made from the masked elements of the results."""
        if self.cotangents is None:
            return masks
        used = []
        for k, mask in enumerate(masks, len(self.live)):
            shared = [axis for axis, (_, flags) in enumerate(self.batches[::-1]) if not flags[k]]
            used.append(mask & np.expand_dims(arguments[k] != 0, shared))
        return self.in_lanes(used, slopes)

    def in_lanes(self, masks: Sequence[Any], slopes: Sequence[Any]) -> list[Any]:
        """All the slopes of those lanes in which any element is masked."""
        lanes = (mask.any(tuple(range(len(self.batches), mask.ndim))) for mask in masks)
        found = functools.reduce(np.logical_or, lanes)
        return [np.broadcast_to(found.T, x.shape[::-1]).T for x in slopes]

    @property
    def basis_axes(self) -> tuple[int, ...]:
        """The axes of lanes that share their point, as those of a Jacobian do."""
        count = len(self.live)
        return tuple(k for k, (_, flags) in enumerate(self.batches[::-1]) if not any(flags[:count]))

    def alongside(self, masks: list[Any]) -> list[Any]:
        """The slopes of the same results, at the same point, as the masked slopes."""
        if self.cotangents is not None:
            return self.in_lanes(masks, masks)
        return [np.broadcast_to(x.any(self.basis_axes, keepdims=True), x.shape) for x in masks]

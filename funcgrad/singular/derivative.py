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
from ..control.nesting import filled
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
from ..ir.flags import Flags, spread
from ..lazy import cached_property
from ..primitives.ties import point_p
from .approach import UP, approaching, without_checks
from .cancelling import cancellation, direction_at, favouring_the_faint, one_sided
from .families import Context, analyse, at_top, possible_findings
from .findings import Findings
from .mending import mended
from .smooth_terms import LONG, SHORT, Scale, proposal, term_by_term
from .terms import Terms, terms_of
from .watch import count_ties
from .witnesses import calls_python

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
        function = without_checks(self._picked_function)  # a limit may take another branch to here
        return self._recorded(lambda inputs, _: evaluate(function, inputs))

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

        return without_checks(self._recorded(forward if self.cotangents is None else reverse))

    @cached_property
    def marked_values(self) -> Program:
        """The values, with a point that can be moved."""
        marked = at_point(without_checks(self._picked_function), self.live)
        return self._recorded(lambda inputs, _: evaluate(marked, inputs))

    @cached_property
    def _counting(self) -> Program:
        counted = count_ties(self.function, self.live, self.wanted)
        return without_checks(prune(counted, counted.outputs[-1:]))

    @cached_property
    def ties(self) -> Program:
        """Counts the singular elements, with weights: such counts are only ever compared."""
        return self._recorded(lambda inputs, _: evaluate(self._counting, inputs))

    @cached_property
    def marked_ties(self) -> Program:
        """The same, with a point that can be moved."""
        marked = at_point(self._counting, self.live)
        return self._recorded(lambda inputs, _: evaluate(marked, inputs))

    @cached_property
    def lasting_ties(self) -> Program:
        """Counts those that are still there a little way off."""
        nearby = approaching(at_point(self._counting, self.live), UP, LONG_STEP)
        return self._recorded(lambda inputs, _: evaluate(nearby, inputs))

    @cached_property
    def _picked_function(self) -> Program:
        return prune(self.function, self._picked(self.function.outputs))

    def _along(
        self,
        inputs: list[Operand],
        seeds: list[Operand],
        direction: list[Operand],
        slopes: Sequence[Operand],
    ) -> list[Operand]:
        """The `cancellation` along a line. `slopes` is the gradient, or those along the line."""
        function = self._picked_function

        def measure(slopes: list[Operand]) -> list[Operand]:
            return slopes if self.cotangents is None else [_inner(seeds, slopes)]

        if slopes:
            chained = slopes if self.cotangents is None else [_inner(slopes, direction)]
        else:
            usual = jvp_program(without_checks(self.mended._picked_function), self.live)
            found = evaluate(usual.program, inputs + direction)[len(usual.live) :]
            every = (True,) * len(usual.live)
            chained = measure(filled(spread(found, usual.live), function.output_types, every))
        return cancellation(function, self.live, inputs, direction, chained, measure)

    def _direction(self, inputs: list[Operand]) -> list[Operand]:
        return direction_at([*compress(inputs, self.live)])

    @cached_property
    def cancellation(self) -> Program:
        """Tells whether the chain rule has missed a slope, and whether a tie may hide one."""
        return self._recorded(lambda xs, seeds: self._along(xs, seeds, self._direction(xs), ()))

    def _given_slopes(self, *, for_faint: bool) -> Program:
        """It takes the slopes too. They round otherwise, so it may raise a false alarm."""
        count, live = len(self._seed_types), [*compress(self.function.input_types, self.live)]

        def test(inputs: list[Operand], rest: list[Operand]) -> list[Operand]:
            seeds, slopes, direction = rest[:count], rest[count:], self._direction(inputs)
            if self.cotangents is None:
                return self._along(inputs, seeds, seeds, slopes)
            slopes = filled(spread(slopes, self._sloped), live, (True,) * len(live))
            if for_faint:
                direction = list(map(favouring_the_faint, direction, slopes))
            return self._along(inputs, seeds, direction, slopes)

        if self.cotangents is None:
            return self._recorded(test, self._picked_function.output_types)
        return self._recorded(test, [*compress(live, self._sloped)])

    @cached_property
    def _sloped(self) -> Flags:
        """In reverse mode, which of the live inputs have a slope."""
        linear = linearize_program(self.function, self.live, self.wanted).linear
        flags = (False,) * (len(linear.inputs) - sum(self.live)) + (True,) * sum(self.live)
        return transpose_program(linear, flags, self.cotangents or ()).live

    @cached_property
    def cancellation_by_gradient(self) -> Program:
        """It saves running the chain rule forwards."""
        return self._given_slopes(for_faint=False)

    @cached_property
    def second_line(self) -> Program:
        """For an error that is lost beside larger slopes. Forwards, the line is the seed's own."""
        return self._given_slopes(for_faint=True)

    @cached_property
    def mended(self) -> Derivative:
        """With the right slopes for elementwise formulas whose ties cancel."""
        if not self.possible.clash:
            return self
        function = mended(self.function, self.live)
        return self if function is self.function else dataclasses.replace(self, function=function)

    @property
    def tests_call_back(self) -> bool:
        return calls_python(self._counting)

    @property
    def has_line_test(self) -> bool:
        return bool(self.possible.clash and one_sided(self._picked_function, self.live))

    @property
    def possible(self) -> Findings:
        return possible_findings(self.function, self.live, self.wanted)

    @property
    def may_meet_pole(self) -> bool:
        return bool(self.possible.pole)

    @property
    def may_meet_equality(self) -> bool:
        """At first order, nothing else raises a doubt."""
        scope = at_top(self.function, self.live, self.wanted)
        scope = scope._replace(context=Context(first_order=True))
        return bool(analyse(self.function, scope).possible.doubt)

    @property
    def has_terms(self) -> bool:
        return term_by_term(self._picked_function, self.live) is not None

    @cached_property
    def proposals(self) -> list[Program]:
        """Each looks for smooth terms over a step of its own."""

        def over(scale: Scale) -> Program:
            return self._recorded(
                lambda xs, _: proposal(self._picked_function, self.live, xs, scale)
            )

        return [over(SHORT), over(LONG)]

    @property
    def terms(self) -> Terms:
        terms = terms_of(self._picked_function, self.live)
        assert terms is not None
        return terms

    @cached_property
    def of_terms(self) -> Derivative:
        """That of some of the terms. It takes the `term_arguments`."""
        terms, count = self.terms, len(self.live)
        every = (True,) * len(self._results)
        batches = tuple((n, tuple(self._widened(xs, any(xs[:count])))) for n, xs in self.batches)
        cotangents = None if self.cotangents is None else every
        return Derivative(terms.program, terms.live, every, cotangents, batches)

    def term_arguments(self, arguments: Sequence[Any], moves: Any) -> list[Any]:
        """`moves` flags the terms in each lane."""
        shared = tuple(0 if k in self.basis_axes else slice(None) for k in range(len(self.batches)))
        return self._widened(arguments, moves[shared])

    def _widened(self, items: Sequence[Any], for_moves: Any) -> list[Any]:
        count = len(self.live)
        return [*items[:count], *compress(items, self.live), for_moves, *items[count:]]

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

    def sharing_kink(self, masks: list[Any]) -> list[Any]:
        """Those too, and without a whole Jacobian to tell the results apart, all of the lane."""
        return self.alongside(masks) if self.basis_axes else self.in_lanes(masks, masks)


def _inner(first: Sequence[Operand], second: Sequence[Operand]) -> Operand:
    """The real part of the sum of all products, in the least precision among them."""
    products = [p.scale(x, y) for x, y in zip(first, second, strict=True)]
    sums = [p.reduce(p.real(x), "add", tuple(range(x.ndim))) for x in products]
    dtype = min((x.dtype for x in sums), key=lambda each: each.itemsize)
    return functools.reduce(p.add, (p.convert(x, dtype) for x in sums))

"""The slopes of a call at a singular point: by probes where they suffice, and else by series."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..control import scan_p, while_p
from ..control.loops import LoopParams
from ..ir import Program, memoized
from ..primitives import Term
from ..primitives.ties import point_p, tolerance_p
from .approach import UP, nudged
from .derivative import LONG_STEP, Derivative
from .limits import limits_by_series
from .probes import Array, Trend, is_off, trends
from .sites import is_equality

Run = Callable[[Program, Sequence[Any]], list[Any]]

MOST_SERIES_WORK = 300_000  # a larger derivative takes its limit from probes, if they agree
_CALL_WORK = 300  # what one call of NumPy costs, in elements
_MANY_STEPS = 1000


def resolve(
    derivative: Derivative, arguments: list[Array], slopes: list[Array], run: Run, *, has_pole: bool
) -> list[Array]:
    """Correct the `slopes` that the chain rule gave."""
    values = run(derivative.values, arguments)
    found = _probed(derivative, arguments, run) or []
    of_values, of_slopes = found[: len(values)], found[len(values) :]
    if found and all(each.is_clear.all() for each in of_slopes):
        pairs = list(zip(slopes, of_slopes, strict=True))
        hides_infinity = has_pole and any((y.diverges & np.isfinite(x)).any() for x, y in pairs)
        if not hides_infinity and not any(is_off(*pair).any() for pair in pairs):
            return slopes
        is_large = _work(derivative.values_and_slopes) > MOST_SERIES_WORK
        if is_large and all(each.is_clear.all() for each in of_values):
            jumps = [y.is_broken | is_off(x, y) for x, y in zip(values, of_values, strict=True)]
            kept = _conventions(
                derivative, derivative.blame(jumps, arguments, slopes), of_slopes, has_pole
            )
            if kept is not None:
                rows = zip(pairs, kept, strict=True)
                return [np.where(is_off(x, y) & ~mask, y.limit, x) for (x, y), mask in rows]
    return limits_by_series(derivative, arguments, values, slopes)


def _probed(derivative: Derivative, arguments: list[Array], run: Run) -> list[Trend] | None:
    used = derivative.function.primitives
    if tolerance_p in used or any(each.traits.opaque for each in used):
        return None  # a short step would count as none, or the user's code might refuse it
    live = [k for k, flag in enumerate(derivative.live) if flag]
    moves = {
        k: nudged(Term(arguments[k]), UP, n, 1).operand - arguments[k] for n, k in enumerate(live)
    }
    moves = {k: np.where(np.isfinite(x), x, 0) for k, x in moves.items()}

    def at(step: float) -> list[Array]:
        moved = [x + step * moves[k] if k in moves else x for k, x in enumerate(arguments)]
        return run(derivative.probe, list(map(np.asarray, moved)))

    # Rounding keeps the ties of a turning point over a short step, but not over a long one.
    lasting = {sign: at(sign * LONG_STEP)[-1] for sign in (1, -1)}
    if point_p in used and np.any(lasting[1] > run(derivative.lasting_ties, arguments)[0]):
        return None  # the tie is at the point of an inner derivative, which only series move

    def probe(step: float) -> list[Array] | None:
        *results, ties = at(step)
        return results if np.all(ties <= lasting[1 if step > 0 else -1]) else None

    types = [*derivative.values_and_slopes.output_types, *moves.values()]
    return trends(probe, max(float(np.finfo(x.dtype).eps) for x in types))


def _conventions(
    derivative: Derivative, jumps: list[Array], slopes: list[Trend], has_pole: bool
) -> list[Array] | None:
    """The slopes that keep their conventions, or `None` if only series can tell them apart."""
    broken = [each.is_broken for each in slopes]
    has_equality = any(map(is_equality, derivative.function.primitives))
    if any(map(np.any, broken)) and (has_pole or has_equality or derivative.basis_axes):
        return None
    if has_pole and any(map(np.any, jumps)):
        return None
    return list(map(np.logical_or, jumps, derivative.in_lanes(broken, broken)))


@memoized
def _work(program: Program) -> float:
    """What it takes to interpret a program, in elements."""
    total = 0.0
    for equation in program.equations:
        inner = sum(map(_work, equation.subprograms()))
        if equation.primitive is scan_p or equation.primitive is while_p:
            inner *= LoopParams.of(equation.params).length or _MANY_STEPS
        total += inner + _CALL_WORK + sum(y.size for y in equation.outputs)
    return total

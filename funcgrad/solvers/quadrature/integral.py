"""An integral, whose derivative is the integral of a derivative with its own control of the error.

So is its transpose: reverse mode integrates the gradient of the integrand, and needs no tape.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.derivatives import stop_gradient, vjp
from ...autodiff import jvp_program
from ...control.solver.primitive import Problem, Tangents
from ...frontend.staging.boundary import separate
from ...frontend.staging.closure import Closure, as_arrays, convert_closure
from ...frontend.staging.implicit import Implicit, Sampling, solved
from ...frontend.tracer import to_operand
from ...frontend.tracer.state import state
from ...ir import Operand, Program, prune, record, type_of
from ...ir.flags import presence, present, spread
from ...primitives import zeros
from ...primitives.shape import or_zeros
from ..hidden_jumps import most_noise
from ..support import ZERO, Array, along, unchecked, undefined_unless
from ..switches import all_switches, switching_functions
from .jumps import Brackets, bracket, jump_terms, may_hide_zeros
from .kronrod import NODES, WITH_RIMS, Estimate
from .layers import layer_widths
from .panels import Domain, Progress, sweep
from .pieces import Integrand, Terms, piece_by_piece
from .samples import samples
from .search import Hints, Snags

_NAME = "quad"
_SHARE = 1 / 16  # of the tolerance, for each of several panels
_GUIDE_TOLERANCE = 1e-3
_PATIENCE = 1000  # attempts, after which a derivative's errors may be those of rounding
_NOISE = 2.0**-14  # of the details at a cut, below which the same holds
_STEEP = 1e5
_TINY_PANEL_TOLERANCE = 3e-7
_MOST_TINY_PANELS = 64  # that may use it up. More of them are chasing rounding errors


class Integral(NamedTuple):
    """`f` gives a list of arrays. The limits are in order."""

    domain: Domain
    epsabs: Array
    epsrel: Array
    limit: Array
    moves_singularity: Array  # for each end of the domain
    details: Array  # for each end, the width of a panel that shows all that is there
    guide: Closure | None  # the original integrand, whose features a derivative must not miss
    f: Closure


class Report(NamedTuple):
    error: Array
    has_converged: Array
    panels: Array
    snags: Array = np.zeros(0)


Outcome = tuple[list[Array], Report]
_VALUES = -len(Report._fields)  # where they end among the leaves of an outcome


def _tolerance(problem: Integral, size: Array) -> Array:
    return np.maximum(problem.epsabs, problem.epsrel * size)


def _relative_tolerance(problem: Integral) -> Array:
    """That of a derivative."""
    return np.maximum(np.where(problem.epsrel > 0, problem.epsrel, 1.49e-8), 1e-13)


def _is_good(problem: Integral, found: list[Estimate], so_far: Progress) -> Array:
    whole, part = (_tolerance(problem, x) for x in (abs(found[0].value), so_far.masses[0]))
    return found[0].error <= np.where(so_far.panel.width == 1, whole, _SHARE * part)


def integral(problem: Integral, fallback: Callable[[Integral, Array], Outcome]) -> Outcome:
    """A scalar integral. The fallback takes what needs more panels than the limit, or is NaN."""

    limit = problem.limit

    def solve(problem: Integral) -> Outcome:
        is_good, watching = (
            functools.partial(_is_good, problem),
            (Snags.including, Snags.none(limit)),
        )
        end = sweep(problem.f, [ZERO], problem.domain, is_good, 3 * problem.limit, *watching)
        is_accurate = end.errors[0] <= _tolerance(problem, abs(end.values[0]))
        found = end.values, Report(end.errors[0], np.True_, end.panels)
        is_done = end.is_complete & is_accurate & (end.panels <= problem.limit)
        values, report = cond(is_done, lambda: found, lambda: fallback(problem, end.is_hopeless))
        return values, report._replace(snags=end.seen.places)

    def points(_: Outcome, problem: Integral) -> Any:
        return samples(problem.f, problem.domain, functools.partial(_is_good, problem))

    inside = Sampling(problem.f, points, ((),))
    limits = Sampling(problem.f, lambda _, x: np.stack(x.domain), (problem.domain,), order=-1)
    return solved(_NAME, solve, _surrogate, problem, [inside, limits])


def _sweep_closely(problem: Integral, switches: Closure | None = None) -> Progress:
    """Make each element accurate relative to its own size, since a tangent has no natural one.

    It sees the `Brackets` of the `switches`, if it is given any.
    """
    guide, domain = problem.guide or problem.f, problem.domain
    relative = _relative_tolerance(problem)
    length = np.where(np.isfinite(domain.high - domain.low), domain.high - domain.low, 1)

    def hides_zeros(f: Closure, found: Estimate, so_far: Progress) -> Array:
        """A narrow panel may, and so may one far out, where there can be no end of them."""
        is_slight = (found.mass > 0) & (found.mass <= relative * so_far.masses[-1])
        is_tail = np.isinf(domain.high - domain.low) & is_slight
        return may_hide_zeros(f, domain, so_far.panel) & (so_far.panel.width > relative) & ~is_tail

    def is_good(found: list[Estimate], so_far: Progress) -> Array:
        width = so_far.panel.width * length
        is_in_noise = np.any(np.isfinite(problem.details) & (width < _NOISE * problem.details))
        floor = np.where((so_far.attempts > _PATIENCE) | is_in_noise, _SHARE * problem.epsabs, 0)

        # A piece may be so short that its panels run out of digits long before they look tiny.
        is_tiny = so_far.panel.is_tiny | (
            np.isfinite(problem.details).any() & so_far.panel.is_blurred(domain)
        )

        def is_within(k: int, tolerance: Array) -> Array:
            # Where `sqrt(max(x, 0))` sets in, the slope is infinite and no panel is narrow enough.
            tolerance = np.maximum(tolerance, is_tiny * _TINY_PANEL_TOLERANCE)
            return np.all(found[k].error <= np.maximum(tolerance * so_far.masses[k], floor))

        own = np.all(np.stack([is_within(k, relative) for k in range(len(found) - 1)]))
        if switches:
            own = own & ~hides_zeros(switches, found[-1], so_far)
        own = own & ~np.any(so_far.panel.ends & (width > problem.details))
        # Where a singularity moves with a limit, the two derivatives diverge and only their sum
        # does not. They are then those of the rule that suits the integral itself.
        is_excused = np.any(so_far.panel.crowds & problem.moves_singularity)
        return np.where(is_excused, is_within(-1, relative), own & is_within(-1, _GUIDE_TOLERANCE))

    like = [*problem.f.program.output_types, ZERO]
    watching: Any = (functools.partial(bracket, switches, domain), Brackets()) if switches else ()
    is_piecewise = all_switches(guide) is not None
    most = (32 if is_piecewise else 4) * _PATIENCE + 10 * problem.limit

    def both(x: Array) -> list[Array]:
        return [*problem.f(x), guide(x)[0]]

    nodes = WITH_RIMS if is_piecewise else NODES
    return sweep(both, like, domain, is_good, most, *watching, nodes=nodes)


def _solve_derivative(problem: Integral) -> Outcome:
    end = _sweep_closely(problem)
    share = end.panels * _relative_tolerance(problem) + _MOST_TINY_PANELS * _TINY_PANEL_TOLERANCE
    floor = end.panels * _SHARE * problem.epsabs
    values = []
    for k, type in enumerate(problem.f.program.output_types):
        is_accurate = end.errors[k] <= share * end.masses[k] + floor
        is_kept = end.is_complete & (is_accurate | problem.moves_singularity.any())
        values.append(np.where(is_kept, end.values[k], np.nan).astype(type.dtype))
    return values, Report(ZERO, end.is_complete, end.panels)


class _Derivative(Implicit):
    """The integral of a derivative, which is linear in the last arrays that `f` captured."""

    def __init__(self, problem: Integral, num_linear: int = 0) -> None:
        with state.having(is_in_solver=True):
            solve = convert_closure(_NAME, _solve_derivative, problem)
        super().__init__(_NAME, solve, _surrogate, problem)
        self.num_linear = num_linear

    def tangents(
        self, operands: list[Operand], results: list[Operand], tangents: Tangents
    ) -> Tangents:
        count = len(operands) - self.num_linear
        if present(tangents[:count]):
            return super().tangents(operands, results, tangents)
        changes = map(or_zeros, tangents[count:], map(type_of, operands[count:]))
        return [*self.solve([*operands[:count], *changes])[:_VALUES], *[None] * -_VALUES]

    def transpose(self, known: list[Operand], cotangents: list[Operand]) -> list[Operand]:
        origin = as_arrays(list(map(zeros, self.program.input_types[len(known) :])))
        problem = self.data.fill(as_arrays(known) + origin)
        f, weights = problem.f, as_arrays(cotangents[:_VALUES])

        def gradient(x: Array) -> list[Array]:
            def linear(*tangents: Array) -> Any:
                return f.capturing([*f.captured[: -len(origin)], *tangents])(x)

            return list(vjp(linear, *origin)[1](weights))

        with state.having(is_in_solver=True):
            return _bound(problem._replace(f=convert_closure(_NAME, gradient, ZERO)))


def _bound(problem: Integral, num_linear: int = 0) -> list[Operand]:
    return _Derivative(problem, num_linear).solve(_operands(problem))[:_VALUES]


def _operands(problem: Integral) -> list[Operand]:
    return [to_operand(x) for x in separate(problem)[0]]


class _UnderTheSign(Problem):
    """Zeros, which have the derivative that comes from differentiating under the integral sign."""

    def __init__(self, problem: Integral) -> None:
        types = problem.f.program.output_types
        program = record(lambda *_: map(zeros, types), map(type_of, _operands(problem)))
        super().__init__(_NAME, program)
        self.template = separate(problem)[1]

    def tangents(
        self, operands: list[Operand], results: list[Operand], tangents: Tangents
    ) -> Tangents:
        problem = self.template.fill(as_arrays(operands))
        f, count = problem.f, len(problem.f.captured)
        changes = tangents[len(tangents) - count :]
        jvp = jvp_program(f.program, (*presence(changes), False))
        if not any(jvp.live):
            return [None] * len(results)
        slopes, inputs = prune(jvp.program, jvp.program.outputs[len(results) :]), jvp.program.inputs
        x_last = (*inputs[:count], *inputs[count + 1 :], inputs[count])
        captured = f.captured + as_arrays(present(changes))
        slope = Closure(captured, Program(x_last, slopes.equations, slopes.outputs), list)
        return spread(_bound(problem._replace(f=slope), len(captured) - count), jvp.live)


def _stretching(f: Closure, move: Callable[[Array], tuple[Array, Array]]) -> Closure:
    def integrand(x: Array) -> list[Array]:
        point, slope = move(x)
        return [slope * y for y in f(point)]

    return convert_closure(_NAME, integrand, ZERO)


def _surrogate(found: Outcome, fixed: Integral, moved: Integral) -> list[Array]:
    """Leibniz's rule. A limit at a singularity, a cut or a layer stretches the domain instead."""
    f, g, domain = unchecked(fixed.f), unchecked(moved.f), fixed.domain
    size = np.max(np.stack([np.max(abs(x), initial=0) for x in stop_gradient(found[0])]))
    tolerance = stop_gradient(_tolerance(fixed, size))
    layers = layer_widths(f, stop_gradient(domain), tolerance)
    details = np.where(np.isfinite(fixed.details), fixed.details, layers)
    stretches: list[Array] = [ZERO, ZERO]
    terms, is_singular = [], [np.False_, np.False_]
    for k, (end, moved_end) in enumerate(zip(domain, moved.domain, strict=True)):
        if moved_end is not end:
            is_finite, is_cut = np.isfinite(end), np.isfinite(details[k])
            change = np.where(is_finite, moved_end - end, 0)
            values, is_steep = _at_limit(f, np.where(is_finite, end, 0), domain, found[0])
            is_singular[k] = is_finite & is_steep & ~is_cut
            is_steep = is_steep | (is_cut & (domain.low < domain.high))
            outwards = change if k else -change
            terms.append([np.where(is_finite & ~is_steep, y, 0) * outwards for y in values])
            stretches[k] = np.where(is_steep, change, 0)

    limits_move, report = bool(terms), found[1]
    stretched = functools.partial(domain.stretched, stretches)
    whole = fixed._replace(
        moves_singularity=fixed.moves_singularity | np.stack(is_singular),
        details=details,
        guide=fixed.guide or f,
        f=_stretching(g, stretched) if limits_move else g,
    )
    moves = [x is not y for x, y in zip(f.captured, g.captured, strict=True)]

    def moving(switches: Closure) -> Callable[[Array], Array]:
        return lambda x: switches.capturing(g.captured)(stretched(x)[0])

    def over(piece: Domain, details: Array | None, motions: Callable[[], Array] | None) -> Terms:
        """The terms of a piece in which operations show all jumps, and whether they are defined."""
        inner, cuts_stretch = whole, motions is not None

        def with_cuts(x: Array) -> tuple[Array, Array]:
            return piece.stretched(motions(), x) if motions else (x, 1.0)

        if details is not None:
            is_outer = stop_gradient(np.stack(piece)) == stop_gradient(np.stack(domain))
            inner = whole._replace(
                domain=piece,
                moves_singularity=whole.moves_singularity & is_outer,
                details=np.where(is_outer, whole.details, details),
                f=_stretching(whole.f, with_cuts) if cuts_stretch else whole.f,
            )
        totals = as_arrays(_UnderTheSign(inner).solve(_operands(inner)))
        switches = switching_functions(f)
        if not switches or not (limits_move or cuts_stretch or any(_reads(switches, moves))):
            return totals, np.True_
        end = _sweep_closely(stop_gradient(inner._replace(f=f)), stop_gradient(switches))
        jumps, is_clear = jump_terms(
            f,
            switches,
            lambda x: moving(switches)(with_cuts(x)[0]),
            _reads(switches, moves),
            end.seen,
            most_noise(tolerance, size),
        )
        return [x + y for x, y in zip(totals, jumps, strict=True)], is_clear & end.is_complete

    allowed = None if fixed.guide else most_noise(tolerance, size)
    integrand = Integrand(f, whole.f, moves, moving, allowed)
    hints = Hints(report.panels, stop_gradient(report.snags), tolerance)
    inside, is_clear = piece_by_piece(over, integrand, domain, hints)
    terms.append(inside)
    is_defined = report.has_converged & is_clear
    totals = [sum(each) for each in zip(*terms, strict=True)]
    return undefined_unless(is_defined, totals, fixed, moved)


def _reads(f: Closure, flags: list[bool]) -> list[bool]:
    """Which of the flagged arrays that `f` captured matter to it."""
    pairs = zip(flags, f.program.inputs, strict=False)
    return [flag and var in f.program.last_uses for flag, var in pairs]


def _at_limit(
    f: Closure, x: Array, domain: Domain, totals: list[Array]
) -> tuple[list[Array], Array]:
    """The integrand at a limit, and whether it or its slope is all but infinite there."""
    length = domain.high - domain.low
    length = np.where(np.isfinite(length), length, np.maximum(abs(x), 1))
    rows = zip(*stop_gradient(along(f, (x,), (1.0,))), totals, strict=True)
    is_tame = [
        np.all(np.isfinite(y) & (abs(slope) * length**2 <= _STEEP * (abs(y) * length + abs(total))))
        for y, slope, total in rows
    ]
    return f(x), ~np.all(np.stack(is_tame)) & (length > 0)

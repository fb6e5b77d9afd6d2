"""A domain in pieces, cut at an integrand's hidden jumps and around its steep rises."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...api.conditionals import cond
from ...api.derivatives import stop_gradient
from ...api.loops import while_loop
from ...api.vmap import vmap
from ...control.solver.primitive import solver_p
from ...frontend.staging.closure import Closure
from ..hidden_jumps import FINEST, SHARP, Detector, Line, Verdict, has_slope, is_overruled
from ..pulses import Pulses
from ..support import NONE, ZERO, Array, along, generic_direction, is_higher_order, pick, rarely
from .jumps import Function, displacement
from .panels import Domain
from .rises import Anchor, noise
from .search import Hints, Search, next_feature, point_at, scale_at

Terms = tuple[list[Array], Array]  # and whether they are defined

_CROWDING = 2.0**12  # margins: a crowded panel this wide has nodes within one of its end
_NARROW = 2.0**-7  # of the local scale: a rise that is worth moving with


class Cut(NamedTuple):
    """An end of a piece."""

    detail: Array = np.float64(np.inf)  # the width of a panel that shows all that is there
    moves: Array = np.False_
    motion: Array = ZERO  # zero, with the cut's derivative
    place: Array = ZERO
    anchor: Anchor = Anchor(NONE, np.float64(1))
    level: Array = ZERO  # the marker's value


class Integrand(NamedTuple):
    f: Closure
    g: Closure  # `f` with the tangents of what it captured
    moves: list[bool]  # which of those have one
    moving: Callable[[Closure], Function]  # gives them to another function
    most_noise: Array | None  # that a derivative may have, unless `f` is one and has been judged


class _Feature(NamedTuple):
    """What the search found. At a jump, the cut is a gap."""

    x: Array
    gap: Array  # on either side
    detail: Array
    anchor: Anchor
    is_cut: Array
    moves: Array
    is_defined: Array


class _Progress(NamedTuple):
    start: Array  # of the next piece
    cut: Cut  # at its start
    search: Search
    totals: list[Array]
    is_defined: Array
    is_done: Array


Over = Callable[[Domain, Array | None, Callable[[], Array] | None], Terms]


def piece_by_piece(over: Over, integrand: Integrand, domain: Domain, hints: Hints) -> Terms:
    """The sum of the pieces' terms, and of zeros that have the derivatives of the gaps between."""
    f, g, moves, moving, most_noise = integrand
    if not (detector := Detector(f)):
        return over(domain, None, None)
    known = stop_gradient(domain)
    markers, is_higher = detector.markers(ZERO), is_higher_order((f, domain))
    pulses = Pulses(f, generic_direction(f.captured, moves), is_higher)
    can_move = has_slope(detector.f, (ZERO,))
    stretches, search = can_move and not is_overruled(f), Search.through(known, hints)

    def judge(low: Array, high: Array, search: Search) -> _Feature:
        has_found = search.has_found
        x, width = point_at(known, (low + high) / 2), point_at(known, high) - point_at(known, low)
        scale = scale_at(known, x)
        is_cleared = has_found & (width > 2 * FINEST * scale)
        # Slopes beside a jump are differences of huge terms, and higher derivatives rest on them.
        margin = np.maximum(4 * width, np.where(is_cleared | is_higher, SHARP, 4 * FINEST) * scale)

        def examine() -> Verdict:
            change = generic_direction(markers.captured, moves), (0.0,)
            return detector.examine(markers, Line((x,), (1.0,)), margin, scale, lambda _: change)

        verdict = cond(has_found & (width <= SHARP * scale), examine, Verdict.none)
        jumps, is_cut = verdict.jumps, is_cleared | verdict.is_steep
        # The search may end at one of a pulse's kinks, but the nodes must see all of it.
        is_at_pulse, extent = (
            has_found & search.is_at_pulse,
            np.diff(point_at(known, search.pulse))[0],
        )
        is_cut, width = is_cut | is_at_pulse, np.where(is_at_pulse & ~is_cut, extent, width)
        is_lost = is_at_pulse & (extent <= 2 * FINEST * scale)
        rises = is_cut & ~jumps & (width < _NARROW * np.maximum(scale, abs(x)))
        anchor = pick(jumps, Anchor(verdict.marker, verdict.speed), Anchor.near(markers, x, width))
        x, anchor = anchor.onto_zero(markers, x, jumps * margin / 2)
        follows = (jumps | rises & stretches) & (
            anchor.marker < markers.program.outputs[0].size - 1
        )
        is_defined = (verdict.is_defined & ~is_lost) | (is_cleared & ~jumps)
        if most_noise is not None:
            given = detector.f, markers, anchor, (x, width, known), moves, is_higher, stretches
            is_defined &= cond(rises, lambda: noise(*given) <= most_noise, lambda: np.True_)
        gap, detail = pick(jumps, (margin, _CROWDING * margin), (ZERO, width / 2))
        return _Feature(x, gap, detail, anchor, is_cut, follows, is_defined)

    def motion_of(cut: Cut) -> Array:
        return (cut.level - moving(markers)(cut.place)[cut.anchor.marker]) / cut.anchor.speed

    def advance(state: _Progress) -> _Progress:
        search = next_feature(detector, pulses, markers, known, state.search, hints)
        low, high = np.where(search.has_found, search.suspect, 0.5)
        found, start = judge(low, high, search), stop_gradient(state.start)
        left = np.maximum(found.x - found.gap, start)
        right = np.minimum(found.x + found.gap, known.high)

        def follow() -> tuple[Array, Cut]:
            fixed, (marker, speed) = markers.capturing(f.captured), found.anchor
            shift = displacement(fixed, marker, found.x, speed)
            level, speed = (y[marker] for y in along(fixed, (found.x + shift,), (1.0,)))
            cut = Cut(found.detail, np.True_, ZERO, found.x + shift, Anchor(marker, speed), level)
            return shift, cut._replace(motion=motion_of(cut))

        shift, cut = cond(found.moves, follow, lambda: (ZERO, Cut(found.detail)))
        motion, edges = shift + cut.motion, np.stack([left, right])

        def with_gap() -> list[Array]:
            """Its own term, and those of the pieces' limits if they cannot stretch."""
            weights = cut.motion * np.array([1, -1])
            if stretches:  # all but an empty piece can
                is_empty = edges == np.stack([start, known.high])
                weights = np.where(is_empty, weights - state.cut.motion * np.eye(2)[0], 0)
            terms = vmap(lambda x, weight: [weight * y for y in f(x + shift)])(edges, weights)
            # The gap is smooth as it moves along, and too small to be worth a solver's code.
            if solver_p not in f.program.primitives and can_move:
                pairs = zip(terms, vmap(lambda x: list(g(x + motion)))(edges), strict=True)
                terms = [a + (right - left) / 2 * b for a, b in pairs]
            return [a + b.sum(axis=0) for a, b in zip(state.totals, terms, strict=True)]

        totals, is_last = cond(found.gap > 0, with_gap, lambda: state.totals), ~search.has_found
        end = np.where(is_last, domain.high, np.where(found.is_cut, left + shift, state.start))
        ends = pick(found.is_cut | is_last, state.cut, Cut()), pick(found.is_cut, cut, Cut())

        def motions() -> Array:
            """For the integrand to call, so that a peak cancels at each node in either mode."""
            return np.stack([cond(x.moves, partial(motion_of, x), lambda: ZERO) for x in ends])

        details = np.stack([x.detail for x in ends])
        terms, is_clear = over(Domain(state.start, end), details, motions if stretches else None)

        slope = known.at((low + high) / 2, 1 - (low + high) / 2)[1]
        past = np.maximum((low + high) / 2 + found.gap / slope, search.start)
        return _Progress(
            np.where(found.is_cut, right + shift, end),
            pick(found.is_cut, cut, state.cut),
            search._replace(start=past),
            [total + term for total, term in zip(totals, terms, strict=True)],
            is_clear & found.is_defined & ~search.is_spent,
            is_last,
        )

    def in_pieces() -> Terms:
        totals = [np.zeros(*type) for type in f.program.output_types]
        start = _Progress(domain.low, Cut(), search, totals, np.True_, np.False_)
        end = while_loop(lambda state: state.is_defined & ~state.is_done, advance, start)
        return end.totals, end.is_defined

    ahead = next_feature(detector, pulses, markers, known, search, hints)
    return rarely(ahead.has_found | ahead.is_spent, in_pieces, lambda: over(domain, None, None))

"""What the jumps of an integrand add to the derivative of its integral, as they move."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...api.derivatives import stop_gradient
from ...api.loops import fori_loop, while_loop
from ...api.vmap import vmap
from ...frontend.staging.closure import Closure
from ..rounding import CLEARLY, may_cancel, most_scatter
from ..support import NONE, ORDERS, Array, along, flat, generic_direction, pick
from .panels import Domain, Panel

Function = Callable[[Array], Array]

MOST_JUMPS = 1024
_MOST_BISECTIONS = 128
_SLIGHT = 0.01  # of a value
_SHORT = 2.0**-12  # a part of the gap between two nodes, over which a trend is measured


class Brackets(NamedTuple):
    """Pairs of neighbouring floats between which a switching function changes its sign."""

    number: Array = NONE
    ends: Array = np.zeros((MOST_JUMPS + 1, 2))


def _changes(first: Array, second: Array) -> Array:
    return abs(np.sign(first) - np.sign(second)) > 0


def may_hide_zeros(switches: Function, domain: Domain, panel: Panel) -> Array:
    """Whether a switching function is steep enough to reach zero and turn back between nodes."""
    (low, high), nodes = panel.edges(domain), panel.nodes(domain)[0]
    points = np.concatenate([low[None], nodes, high[None]])
    middles = points[:-1] + np.diff(points) / 2
    values = vmap(switches)(np.concatenate([points, middles, middles + _SHORT * np.diff(points)]))
    ends, middle, beyond = np.split(values, [len(points), len(points) + len(middles)])
    return np.any(abs(beyond - middle) / _SHORT > 1.5 * (abs(ends[:-1]) + abs(ends[1:])))


def bracket(
    switches: Function,
    domain: Domain,
    is_accepted: Array,
    panel: Panel,
    seen: Brackets,
    most: int = MOST_JUMPS,
) -> Brackets:
    """Add the jumps of one panel, from left to right."""
    (low, high), nodes = panel.edges(domain), panel.nodes(domain)[0]
    points = np.append(nodes, high)
    at_points = vmap(switches)(points)

    def differing(low: Array) -> Array:
        return (points > low) & _changes(switches(low), at_points).any(axis=1)

    def has_more(state: tuple[Array, Brackets]) -> Array:
        return is_accepted & differing(state[0]).any() & (state[1].number <= most)

    def find(state: tuple[Array, Brackets]) -> tuple[Array, Brackets]:
        low, (number, ends) = state
        high = points[np.argmax(differing(low))]

        signs = switches(low)

        def can_halve(state: tuple[Array, Array, Array]) -> Array:
            left, right, count = state
            middle = left / 2 + right / 2
            return (left < middle) & (middle < right) & (count < _MOST_BISECTIONS)

        def halve(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            left, right, count = state
            middle = left / 2 + right / 2
            is_past = _changes(signs, switches(middle)).any()
            return *pick(is_past, (left, middle), (middle, right)), count + 1

        last_alike = np.maximum(np.where(points < high, points, low).max(), low)
        pair = while_loop(can_halve, halve, (last_alike, high, NONE))[:2]
        ends[number] = np.stack(pair)
        return pair[1], Brackets(number + 1, ends)

    return while_loop(has_more, find, (low, seen))[1]


def displacement(switches: Function, which: Array, x: Array, speed: Array) -> Array:
    """Zero, with the derivatives of the place where a switch has the value that it has at `x`."""

    def newton(_: Any, change: Array) -> Array:
        value = switches(x + change)[which]
        return change + (stop_gradient(value) - value) / speed

    return fori_loop(0, ORDERS, newton, np.float64(0))


def _judge_noise(f: Closure, x: Array, pairs: list[Any], most: Array) -> tuple[Array, Array]:
    """Whether a jump's height has more noise than the `most`, and whether it is nothing else."""
    before, after = map(flat, zip(*pairs, strict=True))
    noise = most_scatter(f, lambda s: (x + s,), np.maximum(abs(x), 1))
    least = np.minimum(CLEARLY * noise, _SLIGHT * abs(before))
    return np.any(noise > most), np.all(abs(after - before) <= least)


def jump_terms(
    f: Closure,
    fixed: Closure,
    moved: Function,
    moves: list[bool],
    found: Brackets,
    most_noise: Array,
) -> tuple[list[Array], Array]:
    """Zeros that have the jumps' share of the derivative, and whether that is defined.

    `fixed` and `moved` give the switching functions, and `moves` flags what moves of the arrays
    that they captured. Jumps that coincide, but would move apart, have no derivative. Nor has one
    whose height has more than the `most_noise`, unless it is slight and is all noise.
    """
    known = stop_gradient(fixed)
    direction = generic_direction(known.captured, moves)

    def value_at(x: Array, is_on_zero: Array) -> list[Array]:
        """A zero is an end of two brackets, so its value cancels. It may be 0 / 0."""
        return [np.where(is_on_zero & np.isnan(y), 0, y) for y in f(x)]

    def add(k: Array, state: tuple[list[Array], Array]) -> tuple[list[Array], Array]:
        left, right = found.ends[k]
        sides = [stop_gradient(along(fixed, (x,), (1.0,))) for x in (left, right)]
        changed = _changes(sides[0][0], sides[1][0])
        which = np.argmax(changed)  # the others come later in the function, so may be its effects
        is_steeper = abs(sides[0][1][which]) >= abs(sides[1][1][which])
        x, speeds = pick(is_steeper, (left, sides[0][1]), (right, sides[1][1]))

        is_flat = speeds[which] == 0  # so Newton's method cannot follow it
        speed = np.where(is_flat, np.inf, speeds[which])
        shift, motion = (displacement(g, which, x, speed) for g in (fixed, moved))
        is_on_zero = [values[which] == 0 for values, _ in sides]
        pairs = list(zip(*map(value_at, (left + shift, right + shift), is_on_zero), strict=True))
        jumps = [np.any(abs(a - b) > 1e-9 * (abs(a) + abs(b)) + 1e-14) for a, b in pairs]
        velocities = along(lambda f: f(x), (known,), (known.capturing(direction),))[1] / speeds
        is_zero = abs(sides[0][0] - sides[1][0]) <= 1e-6 * abs(speeds) * np.maximum(abs(x), 1)
        differs = abs(velocities - velocities[which]) > 1e-6 * abs(velocities[which])
        is_unclear = (is_flat | np.any(changed & is_zero & differs)) & np.any(np.stack(jumps))
        if may_cancel(f):
            most = most_noise / abs(velocities[which])
            is_noisy, is_idle = _judge_noise(*stop_gradient((f, x, pairs, most)))
            is_unclear |= is_noisy & ~is_idle
            motion = np.where(is_noisy & is_idle, 0, motion)
        totals = [total + (a - b) * motion for total, (a, b) in zip(state[0], pairs, strict=True)]
        return totals, state[1] & ~is_unclear

    start = [np.zeros(*type) for type in f.program.output_types], found.number <= MOST_JUMPS
    return fori_loop(0, np.minimum(found.number, MOST_JUMPS), add, start)

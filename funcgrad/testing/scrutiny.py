"""The close look at one entry of a Jacobian that disagrees, before it is called wrong."""

from __future__ import annotations

import functools

import numpy as np

from .differences import Ladder, Slopes, extrapolation_weights
from .layout import Vector
from .probes import random_weights, single
from .report import GradientError
from .subject import Reading, Subject, or_nan

RESOLUTION = 0.05
"""The largest relative error estimate with which agreement still means something."""

_MARGIN = 3  # a wrong derivative is off by at least this many error estimates

NOISE = "rounding noise in the function hides the slope"


def obstacle(ladder: Ladder, slopes: Slopes, output: int) -> str:
    """Why differences say too little about one output."""
    if ladder.at_edge()[output]:
        return "the point is at a domain edge: the function is not finite on both sides"
    if ladder.at_kink(slopes)[output]:
        return "the function has a kink: its slopes on the two sides differ"
    if ladder.is_rough(slopes)[output]:
        return "the function has a jump, a kink or rounding noise at every step size"
    return NOISE


class Entry:
    """The slope of one output in one input, from differences at every step size."""

    def __init__(self, subject: Subject, output: int, position: int) -> None:
        self._subject, self._row, self._probe = subject, single(output), single(position)
        self._ladder = Ladder(subject.line(self._probe, [output]))
        self._ladder.exhaust()

    def judge(self, reading: Reading) -> str | None:
        """`None` if the claim is right, else why that is undecided. Raises if it is wrong."""
        ladder, claimed = self._ladder, reading.entry(self._probe, self._row)
        slopes, fine, coarse = ladder.slopes(), ladder.fine(), ladder.coarse()
        if ladder.at_edge()[0] or ladder.at_kink(slopes)[0]:
            return obstacle(ladder, slopes, 0)
        value, error, change, _ = (field[0] for field in slopes)
        is_clear = error <= RESOLUTION * max(abs(value), change) or change == 0
        if not np.isfinite(claimed):
            if is_clear:
                raise self._error(reading, claimed, slopes)
            return obstacle(ladder, slopes, 0)

        gap = abs(claimed - value)
        if gap <= max(error, self._subject.precision * abs(value)):
            resolved = error <= RESOLUTION * abs(value) or (is_clear and claimed == 0)
            return None if resolved else obstacle(ladder, slopes, 0)
        if any(abs(claimed - each.value[0]) <= _MARGIN * each.error[0] for each in (fine, coarse)):
            if abs(fine.value - coarse.value) > fine.error + coarse.error:
                return "short and long steps give different slopes, as they do under rounding noise"
            return obstacle(ladder, slopes, 0)
        level = abs(value) <= error
        if gap > 0.01 * abs(value) and self._was_rounded_away(reading, gap, level=level):
            return NOISE
        if not self._holds_across(reading, claimed, slopes) and not self._is_isolated(
            reading, gap, value
        ):
            return "the derivative varies faster than rounding noise lets differences follow"
        if self._is_at_tie(reading, claimed, gap):
            return "the function has a kink where several values tie"
        raise self._error(reading, claimed, slopes)

    def _was_rounded_away(self, reading: Reading, gap: float, *, level: bool) -> bool:
        """Whether the function itself may have lost the slope, as `log(1 + exp(-x))` does at 40.

        It may if differences see no slope and the claim is within the rounding of the function's
        terms, or if the claim is right nearby, where the function is steeper by most of its digits.
        """
        subject = self._subject
        steep = gap / (1000 * subject.epsilon)
        if level and steep * self._ladder.line.reach <= self._size_of_terms():
            return True
        if (step := self._ladder.first_step_steeper_than(steep)) is None:
            return False
        there = subject.at(subject.moved(self._probe, step))
        ladder = Ladder(there.line(self._probe, self._row.positions))
        ladder.refine()
        subject.evaluations += there.evaluations
        slopes = ladder.slopes()
        miss = abs(self._claims_at(reading, np.array([step])) - slopes.value)
        return bool(miss[0] <= _MARGIN * slopes.error[0] <= abs(slopes.value[0]))

    def _size_of_terms(self) -> float:
        """How large the numbers are that cancel in the output: 1, or what scaling inputs shows."""
        subject, random = self._subject, np.random.default_rng(0)
        size = 1.0
        for _ in range(3):
            factors = 1 + subject.precision * random_weights(random, subject.point.size)
            change = abs(self._row.dot(subject.values(subject.point * factors) - subject.centre))
            size = max(size, change / subject.precision) if np.isfinite(change) else size
        return size

    def _claims_at(self, reading: Reading, steps: Vector, shift: Vector | float = 0.0) -> Vector:
        def claimed(step: float) -> Vector:
            point = self._subject.moved(self._probe, step) + shift
            there = Reading(reading.claim, self._subject, point, [])
            return np.array([there.entry(self._probe, self._row)])

        return np.array([or_nan(functools.partial(claimed, step), 1)[0] for step in steps])

    def _is_at_tie(self, reading: Reading, claimed: float, gap: float) -> bool:
        """Whether the claim jumps as this input passes others that were moved off a tie with it.

        The median of three equal numbers is level along each axis, and yet has no derivative.
        """
        point, position = self._subject.point, self._probe.positions[0]
        widths = 64 * self._subject.epsilon * np.where(point == 0, 1, np.abs(point))
        shift = widths * np.random.default_rng(0).permutation(np.linspace(-1, 1, point.size))
        shift[position] = 0
        steps = widths[position] * np.linspace(-1.2, 1.2, 40)
        if np.all(np.abs(self._claims_at(reading, steps[[0, -1]], shift) - claimed) < gap / 10):
            return False
        return bool(np.ptp(self._claims_at(reading, steps, shift)) > gap / 2)

    def _holds_across(self, reading: Reading, claimed: float, slopes: Slopes) -> bool:
        """Whether the claim is smooth over the steps taken. If not, they cannot contradict it."""
        steps = self._ladder.steps(slopes.window[0])
        means = (self._claims_at(reading, steps) + self._claims_at(reading, -steps)) / 2
        roughness = max(abs(extrapolation_weights(steps[k:]) @ means[k:] - claimed) for k in (0, 1))
        return not _MARGIN * roughness >= abs(claimed - slopes.value[0])  # NaN excuses nothing

    def _is_isolated(self, reading: Reading, gap: float, value: float) -> bool:
        """Whether the claim is right all around and off only here, as at a zero or a tie."""
        line = self._ladder.line
        if line.magnitude and gap * line.magnitude <= 1000 * line.epsilon * abs(line.centre[0]):
            return False  # the claim's own rounding could do that
        steps = (line.magnitude or 1.0) * self._subject.precision * np.linspace(-1, 1, 12)
        return bool(np.all(np.abs(self._claims_at(reading, steps) - value) < gap / 10))

    def _error(self, reading: Reading, claimed: float, slopes: Slopes) -> GradientError:
        subject, position = self._subject, self._probe.positions[0]
        name, value = subject.inputs.name(position), slopes.value[0]
        lines = [
            f"The derivative of {subject.outputs.name(self._row.positions[0])} with respect to "
            f"{name} is wrong ({reading.claim.label}).",
            f"  at                  {name} = {float(subject.point[position])!r}",
            f"  derivative          {claimed:.12g}",
            f"  finite differences  {value:.12g} (error estimate {slopes.error[0]:.1e})",
        ]
        if np.isfinite(claimed) and abs(value) > slopes.error[0]:
            lines.append(f"  ratio               {claimed / value:.9g}")
        return GradientError("\n".join(lines))

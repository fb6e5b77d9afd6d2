"""Recheck one Jacobian entry that disagrees, ruling out kinks and noise before failing."""

from __future__ import annotations

import functools

import numpy as np

from .differences import DifferenceTable, Slopes, extrapolation_weights
from .probes import random_weights, single
from .report import GradientError
from .tree_vector import Vector
from .vector_function import AnalyticJacobian, VectorFunction, or_nan

RESOLUTION = 0.05
"""An entry counts as checked only if the differences' relative error is below this."""

_MARGIN = 3  # a wrong derivative is off by at least this many error estimates

NOISE = "rounding noise in the function hides the slope"


def why_undecided(table: DifferenceTable, slopes: Slopes, output: int) -> str:
    """Why finite differences cannot decide one output's slope."""
    if table.at_edge()[output]:
        return "the point is at a domain edge: the function is not finite on both sides"
    if table.at_kink(slopes)[output]:
        return "the function has a kink: its slopes on the two sides differ"
    if table.is_rough(slopes)[output]:
        return "the function has a jump, a kink or rounding noise at every step size"
    return NOISE


class EntryCheck:
    """The slope of one output in one input, from differences at every step size."""

    def __init__(self, target: VectorFunction, output: int, position: int) -> None:
        self._target, self._row, self._probe = target, single(output), single(position)
        self._table = DifferenceTable(target.line(self._probe, [output]))
        self._table.exhaust()

    def verify(self, jacobian: AnalyticJacobian) -> str | None:
        """`None` if the candidate is right, else why that is undecided. Raises if it is wrong."""
        table, analytic = self._table, jacobian.entry(self._probe, self._row)
        slopes, fine, coarse = table.slopes(), table.fine(), table.coarse()
        if table.at_edge()[0] or table.at_kink(slopes)[0]:
            return why_undecided(table, slopes, 0)
        value, error, change, _ = (field[0] for field in slopes)
        is_clear = error <= RESOLUTION * max(abs(value), change) or change == 0
        if not np.isfinite(analytic):
            if is_clear:
                raise self._error(jacobian, analytic, slopes)
            return why_undecided(table, slopes, 0)

        gap = abs(analytic - value)
        if gap <= max(error, self._target.precision * abs(value)):
            resolved = error <= RESOLUTION * abs(value) or (is_clear and analytic == 0)
            return None if resolved else why_undecided(table, slopes, 0)
        if any(abs(analytic - each.value[0]) <= _MARGIN * each.error[0] for each in (fine, coarse)):
            if abs(fine.value - coarse.value) > fine.error + coarse.error:
                return "short and long steps give different slopes, as they do under rounding noise"
            return why_undecided(table, slopes, 0)
        flat = abs(value) <= error
        if gap > 0.01 * abs(value) and self._was_rounded_away(jacobian, gap, flat=flat):
            return NOISE
        if not self._is_smooth(jacobian, analytic, slopes) and not self._is_isolated(
            jacobian, gap, value
        ):
            return "the derivative varies faster than rounding noise lets differences follow"
        if self._is_at_tie(jacobian, analytic, gap):
            return "the function has a kink where several values tie"
        raise self._error(jacobian, analytic, slopes)

    def _was_rounded_away(self, jacobian: AnalyticJacobian, gap: float, *, flat: bool) -> bool:
        """Whether the function itself may have lost the slope, as `log(1 + exp(-x))` does at 40.

        It may if differences see no slope and the candidate is within rounding of the output's
        terms, or if the candidate is right at a nearby point where the function is far steeper.
        """
        target = self._target
        steep = gap / (1000 * target.epsilon)
        if flat and steep * self._table.line.scale <= self._size_of_terms():
            return True
        if (step := self._table.first_step_steeper_than(steep)) is None:
            return False
        there = target.at(target.moved(self._probe, step))
        table = DifferenceTable(there.line(self._probe, self._row.positions))
        table.refine()
        target.evaluations += there.evaluations
        slopes = table.slopes()
        miss = abs(self._analytic_at(jacobian, np.array([step])) - slopes.value)
        return bool(miss[0] <= _MARGIN * slopes.error[0] <= abs(slopes.value[0]))

    def _size_of_terms(self) -> float:
        """Estimate the size of the terms that cancel in the output, by perturbing all inputs."""
        target, random = self._target, np.random.default_rng(0)
        size = 1.0
        for _ in range(3):
            factors = 1 + target.precision * random_weights(random, target.point.size)
            change = abs(self._row.dot(target.values(target.point * factors) - target.centre))
            size = max(size, change / target.precision) if np.isfinite(change) else size
        return size

    def _analytic_at(
        self, jacobian: AnalyticJacobian, steps: Vector, shift: Vector | float = 0.0
    ) -> Vector:
        def analytic(step: float) -> Vector:
            point = self._target.moved(self._probe, step) + shift
            there = AnalyticJacobian(jacobian.candidate, self._target, point, [])
            return np.array([there.entry(self._probe, self._row)])

        return np.array([or_nan(functools.partial(analytic, step), 1)[0] for step in steps])

    def _is_at_tie(self, jacobian: AnalyticJacobian, analytic: float, gap: float) -> bool:
        """Whether this input ties with others: once they are perturbed, the candidate jumps nearby.

        The median of three equal numbers is constant along each axis, and yet has no derivative.
        """
        point, position = self._target.point, self._probe.positions[0]
        widths = 64 * self._target.epsilon * np.where(point == 0, 1, np.abs(point))
        shift = widths * np.random.default_rng(0).permutation(np.linspace(-1, 1, point.size))
        shift[position] = 0
        steps = widths[position] * np.linspace(-1.2, 1.2, 40)
        if np.all(np.abs(self._analytic_at(jacobian, steps[[0, -1]], shift) - analytic) < gap / 10):
            return False
        return bool(np.ptp(self._analytic_at(jacobian, steps, shift)) > gap / 2)

    def _is_smooth(self, jacobian: AnalyticJacobian, analytic: float, slopes: Slopes) -> bool:
        """Whether the candidate is smooth over the steps. If not, differences cannot refute it."""
        steps = self._table.steps(slopes.stencil[0])
        means = (self._analytic_at(jacobian, steps) + self._analytic_at(jacobian, -steps)) / 2
        roughness = max(
            abs(extrapolation_weights(steps[k:]) @ means[k:] - analytic) for k in (0, 1)
        )
        return not _MARGIN * roughness >= abs(analytic - slopes.value[0])  # true for NaN

    def _is_isolated(self, jacobian: AnalyticJacobian, gap: float, value: float) -> bool:
        """Whether the candidate is right all around and off only here, as at a zero or a tie."""
        line = self._table.line
        if line.magnitude and gap * line.magnitude <= 1000 * line.epsilon * abs(line.centre[0]):
            return False  # the candidate's own rounding could do that
        steps = (line.magnitude or 1.0) * self._target.precision * np.linspace(-1, 1, 12)
        return bool(np.all(np.abs(self._analytic_at(jacobian, steps) - value) < gap / 10))

    def _error(self, jacobian: AnalyticJacobian, analytic: float, slopes: Slopes) -> GradientError:
        target, position = self._target, self._probe.positions[0]
        name, value = target.inputs.name(position), slopes.value[0]
        lines = [
            f"The derivative of {target.outputs.name(self._row.positions[0])} with respect to "
            f"{name} is wrong ({jacobian.candidate.label}).",
            f"  at                  {name} = {float(target.point[position])!r}",
            f"  derivative          {analytic:.12g}",
            f"  finite differences  {value:.12g} (error estimate {slopes.error[0]:.1e})",
        ]
        if np.isfinite(analytic) and abs(value) > slopes.error[0]:
            lines.append(f"  ratio               {analytic / value:.9g}")
        return GradientError("\n".join(lines))

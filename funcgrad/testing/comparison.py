"""Compare analytic derivatives with differences, and narrow a disagreement down to one entry."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .differences import DifferenceTable, Slopes
from .entry_check import RESOLUTION, EntryCheck, why_undecided
from .probes import Probe, probes_for, random_weights, single
from .report import GradientError
from .tree_vector import Vector
from .vector_function import AnalyticJacobian, Candidate, VectorFunction, or_nan

_MOST_ENTRY_CHECKS = 64  # each takes about 100 evaluations
_MOST_REVISITED = 1024  # up to this many inputs, an undecided probe is redone input by input
_NEGLIGIBLE = 0.01


class _Undecided(NamedTuple):
    reason: str
    output: int
    probe: Probe
    error: float = np.inf  # of an entry that agrees, but is too small to be told from zero


class Comparison:
    """Checks several candidates against one set of finite differences."""

    def __init__(self, target: VectorFunction, candidates: Sequence[Candidate]) -> None:
        self._target, self._random = target, np.random.default_rng(0)
        self._rows = probes_for(target.centre, self._random)
        self._jacobians = [
            AnalyticJacobian(candidate, target, target.point, self._rows)
            for candidate in candidates
        ]
        self._entries: dict[tuple[int, int], EntryCheck] = {}
        self._perturbed: dict[tuple[str, int], AnalyticJacobian] = {}
        self._steepest = 0.0

    def run(self) -> str | None:
        """`None` if every candidate is right, else why that is undecided."""
        target, undecided = self._target, []
        for probe in probes_for(target.point, self._random):
            found = self._significant(self._compare(probe))
            if found and probe.size > 1 and target.point.size <= _MOST_REVISITED:
                found = [entry for each in probe.singles() for entry in self._compare(each)]
            undecided += found
        for floats, values in (target.inputs, target.point), (target.outputs, target.centre):
            for position in np.flatnonzero(~np.isfinite(values)):
                return (
                    f"{floats.name(int(position))} is {values[position]}, at or past a domain edge"
                )
        for reason, output, probe, _ in self._significant(undecided):
            name = target.inputs.name(probe.positions[0])
            among = f" and {probe.size - 1} other inputs" if probe.size > 1 else ""
            return f"for {target.outputs.name(output)} with respect to {name}{among}, {reason}"
        return None

    def _significant(self, undecided: list[_Undecided]) -> list[_Undecided]:
        """Drop the undecided entries whose slope is negligible, absolutely and relatively."""
        limit = _NEGLIGIBLE * min(self._steepest, 1.0)
        return [entry for entry in undecided if not entry.error <= limit]

    def _table(self, probe: Probe, outputs: Vector | slice = slice(None)) -> DifferenceTable:
        table = DifferenceTable(self._target.line(probe, outputs))
        table.refine()
        return table

    def _compare(self, probe: Probe) -> list[_Undecided]:
        table = self._table(probe)
        slopes = table.slopes()
        kinks, constant = table.at_kink(slopes), table.is_constant()
        unusable = kinks | ~np.isfinite(slopes.error)
        undecided = [
            _Undecided(why_undecided(table, slopes, output), output, probe)
            for output in np.flatnonzero(unusable)[:1]
        ]
        clear = ~unusable & (slopes.error <= RESOLUTION * np.abs(slopes.value))
        self._steepest = np.abs(slopes.value).max(where=clear, initial=self._steepest)
        usable = slopes._replace(error=np.where(unusable, np.inf, slopes.error))
        # An output that never moved adds nothing to a row's error: its rounding cancels.
        projected = _project(usable, self._rows, constant)
        for jacobian in self._jacobians:
            seen = projected if jacobian.candidate.transposed else usable
            analytic = jacobian.along(probe)
            excess = _excess(analytic, seen, table.line.precision)
            for k in np.argsort(-excess)[: min(np.count_nonzero(excess > 1), 8)]:
                undecided += self._bisect(jacobian, probe, self._row(jacobian, k))
            imprecise = (excess <= 1) & np.isfinite(seen.error)
            imprecise &= seen.error > RESOLUTION * np.abs(seen.value)
            if imprecise.any():
                imprecise &= ~self._is_zero(
                    jacobian, probe, analytic, seen, imprecise, table.line.scale
                )
            if imprecise.any():
                worst = np.where(imprecise, seen.error, 0).argmax()
                output = self._row(jacobian, worst).positions[0]
                reason = why_undecided(table, slopes, output)
                undecided.append(_Undecided(reason, output, probe, seen.error[worst]))
        return undecided

    def _row(self, jacobian: AnalyticJacobian, index: np.intp) -> Probe:
        return self._rows[index] if jacobian.candidate.transposed else single(int(index))

    def _is_zero(
        self,
        jacobian: AnalyticJacobian,
        probe: Probe,
        analytic: Vector,
        seen: Slopes,
        imprecise: Vector,
        scale: float,
    ) -> Vector:
        """Where both slopes are zero up to rounding, so that no relative test applies."""
        flat = (seen.change == 0) | (seen.error <= _NEGLIGIBLE * np.maximum(seen.change, 1 / scale))
        zero = analytic == 0
        for units in (-7, 12, 33):
            if (zero | ~flat)[imprecise].all():
                break
            perturbed = functools.partial(self._perturb, jacobian.candidate, units, probe)
            zero |= np.abs(analytic) <= 4 * np.abs(or_nan(perturbed, analytic.size) - analytic)
        return flat & zero

    def _perturb(self, candidate: Candidate, units: int, probe: Probe) -> Vector:
        """The candidate a few units in the last place away, where its rounding errors differ."""
        target = self._target
        if (candidate.label, units) not in self._perturbed:
            point = target.point * (1 + units * target.epsilon)
            self._perturbed[candidate.label, units] = AnalyticJacobian(
                candidate, target, point, self._rows
            )
        return self._perturbed[candidate.label, units].along(probe)

    def _bisect(self, jacobian: AnalyticJacobian, probe: Probe, row: Probe) -> list[_Undecided]:
        """Narrow a disagreement to one entry, keeping the half where it is larger each time."""
        unexplained = _Undecided(
            "the differences disagree, but in no entry by more than rounding noise",
            row.positions[0],
            probe,
        )
        if len(self._entries) >= _MOST_ENTRY_CHECKS:
            return [unexplained]
        was_entry = probe.size == row.size == 1

        def excess(probe: Probe, row: Probe, slopes: Slopes) -> float:
            analytic = np.array([jacobian.entry(probe, row)])
            return _excess(analytic, _project(slopes, [row]), 0)[0]

        while probe.size > 1:
            first, second = probe.halves()
            found = excess(first, row, self._table(first).slopes())
            if found < 10 and excess(second, row, self._table(second).slopes()) > found:
                first = second
            probe = first
        if row.size > 1:
            slopes = self._table(probe).slopes()
            while row.size > 1:
                row = max(row.halves(), key=lambda half: excess(probe, half, slopes))

        key = row.positions[0], probe.positions[0]
        if key not in self._entries:
            self._entries[key] = EntryCheck(self._target, *key)
        if reason := self._entries[key].verify(jacobian):
            return [_Undecided(reason, key[0], probe)]
        return [] if was_entry else [unexplained]

    def check_transposition(self) -> None:
        """Check `w · jvp(v) = vjp(w) · v`, which holds at a kink too."""
        forward = next(each for each in self._jacobians if not each.candidate.transposed)
        reverse = next(each for each in self._jacobians if each.candidate.transposed)
        target = self._target
        tangent = random_weights(self._random, target.point.size)
        cotangent = random_weights(self._random, target.centre.size)

        def in_parts(jacobian: AnalyticJacobian, vector: Vector) -> Vector:
            """The same product with other rounding errors: scaled, and in two random parts."""
            scale = self._random.uniform(1, 2)
            part = vector * self._random.integers(2, size=len(vector))
            return (jacobian.apply(scale * part) + jacobian.apply(scale * (vector - part))) / scale

        left, right = cotangent * forward.apply(tangent), tangent * reverse.apply(cotangent)
        gap = left.sum() - right.sum()
        allowed = target.epsilon**0.6 * (np.abs(left).sum() + np.abs(right).sum())
        allowed += target.epsilon  # slopes near 1 may have cancelled, in one mode only
        if not abs(gap) > allowed:
            return
        gaps = [
            cotangent @ in_parts(forward, tangent) - tangent @ in_parts(reverse, cotangent)
            for _ in range(24)
        ]
        allowed += 4 * np.ptp([gap, *gaps])
        if abs(gap) > allowed:
            raise GradientError(
                f"The vjp ({reverse.candidate.label}) is not the transpose of the jvp "
                f"({forward.candidate.label}). For random vectors v and w,\n"
                f"  w · jvp(v)  {left.sum():.12g}\n"
                f"  vjp(w) · v  {right.sum():.12g} (error estimate {allowed:.1e})"
            )


def _project(slopes: Slopes, rows: Sequence[Probe], constant: Vector | None = None) -> Slopes:
    """The slopes of weighted sums of outputs. The signs are random, so errors add in squares."""
    moving = slopes.error if constant is None else np.where(constant, 0, slopes.error)

    def error(row: Probe) -> float:
        return np.hypot.reduce(moving[row.positions]) or slopes.error[row.positions].max()

    return Slopes(
        np.array([row.dot(slopes.value) for row in rows]),
        np.array([error(row) for row in rows]),
        np.array([slopes.change[row.positions].max() for row in rows]),
        np.zeros(len(rows)),
    )


def _excess(analytic: Vector, slopes: Slopes, precision: float) -> Vector:
    """How far each candidate is from its slope, in units of what is allowed."""
    gap = np.where(np.isfinite(analytic), np.abs(analytic - slopes.value), np.inf)
    allowed = np.maximum(slopes.error, precision * np.abs(slopes.value))
    return np.where((gap == 0) | np.isinf(allowed), 0, gap / allowed)

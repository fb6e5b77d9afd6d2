"""Compare claimed derivatives with differences, and narrow a disagreement down to one entry."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .differences import Ladder, Slopes
from .layout import Vector
from .probes import Probe, probes_for, random_weights, single
from .report import GradientError
from .scrutiny import RESOLUTION, Entry, obstacle
from .subject import Claim, Reading, Subject, or_nan

_MOST_SCRUTINIES = 64  # entries that get a close look, of about 100 evaluations each
_MOST_REVISITED = 1024  # up to this many inputs, an undecided bundle is redone input by input
_NEGLIGIBLE = 0.01


class _Doubt(NamedTuple):
    reason: str
    output: int
    probe: Probe
    error: float = np.inf  # of an entry that agrees, but is too small to be told from zero


class Comparison:
    """Claims about one subject, which all share its differences."""

    def __init__(self, subject: Subject, claims: Sequence[Claim]) -> None:
        self._subject, self._random = subject, np.random.default_rng(0)
        self._rows = probes_for(subject.centre, self._random)
        self._readings = [Reading(claim, subject, subject.point, self._rows) for claim in claims]
        self._entries: dict[tuple[int, int], Entry] = {}
        self._nudged: dict[tuple[str, int], Reading] = {}
        self._steepest = 0.0

    def run(self) -> str | None:
        """`None` if every claim is right, else why that is undecided."""
        subject, doubts = self._subject, []
        for probe in probes_for(subject.point, self._random):
            found = self._significant(self._compare(probe))
            if found and probe.size > 1 and subject.point.size <= _MOST_REVISITED:
                found = [doubt for each in probe.singles() for doubt in self._compare(each)]
            doubts += found
        for layout, values in (subject.inputs, subject.point), (subject.outputs, subject.centre):
            for position in np.flatnonzero(~np.isfinite(values)):
                return (
                    f"{layout.name(int(position))} is {values[position]}, at or past a domain edge"
                )
        for reason, output, probe, _ in self._significant(doubts):
            name = subject.inputs.name(probe.positions[0])
            among = f" and {probe.size - 1} other inputs" if probe.size > 1 else ""
            return f"for {subject.outputs.name(output)} with respect to {name}{among}, {reason}"
        return None

    def _significant(self, doubts: list[_Doubt]) -> list[_Doubt]:
        """A slope that is negligible, in itself and beside the steepest, needs no digits."""
        limit = _NEGLIGIBLE * min(self._steepest, 1.0)
        return [doubt for doubt in doubts if not doubt.error <= limit]

    def _ladder(self, probe: Probe, outputs: Vector | slice = slice(None)) -> Ladder:
        ladder = Ladder(self._subject.line(probe, outputs))
        ladder.refine()
        return ladder

    def _compare(self, probe: Probe) -> list[_Doubt]:
        ladder = self._ladder(probe)
        slopes = ladder.slopes()
        kinks, constant = ladder.at_kink(slopes), ladder.is_constant()
        unusable = kinks | ~np.isfinite(slopes.error)
        doubts = [
            _Doubt(obstacle(ladder, slopes, output), output, probe)
            for output in np.flatnonzero(unusable)[:1]
        ]
        clear = ~unusable & (slopes.error <= RESOLUTION * np.abs(slopes.value))
        self._steepest = np.abs(slopes.value).max(where=clear, initial=self._steepest)
        usable = slopes._replace(error=np.where(unusable, np.inf, slopes.error))
        # An output that never moved adds nothing to a row's error: its rounding cancels.
        projected = _project(usable, self._rows, constant)
        for reading in self._readings:
            seen = projected if reading.claim.transposed else usable
            claimed = reading.along(probe)
            excess = _excess(claimed, seen, ladder.line.precision)
            for k in np.argsort(-excess)[: min(np.count_nonzero(excess > 1), 8)]:
                doubts += self._pursue(reading, probe, self._row(reading, k))
            vague = (excess <= 1) & np.isfinite(seen.error)
            vague &= seen.error > RESOLUTION * np.abs(seen.value)
            if vague.any():
                vague &= ~self._is_zero(reading, probe, claimed, seen, vague, ladder.line.reach)
            if vague.any():
                worst = np.where(vague, seen.error, 0).argmax()
                output = self._row(reading, worst).positions[0]
                reason = obstacle(ladder, slopes, output)
                doubts.append(_Doubt(reason, output, probe, seen.error[worst]))
        return doubts

    def _row(self, reading: Reading, index: np.intp) -> Probe:
        return self._rows[index] if reading.claim.transposed else single(int(index))

    def _is_zero(
        self,
        reading: Reading,
        probe: Probe,
        claimed: Vector,
        seen: Slopes,
        vague: Vector,
        reach: float,
    ) -> Vector:
        """Where both slopes are zero but for rounding, which no relative error can express."""
        level = (seen.change == 0) | (
            seen.error <= _NEGLIGIBLE * np.maximum(seen.change, 1 / reach)
        )
        zero = claimed == 0
        for units in (-7, 12, 33):
            if (zero | ~level)[vague].all():
                break
            nudged = functools.partial(self._nudge, reading.claim, units, probe)
            zero |= np.abs(claimed) <= 4 * np.abs(or_nan(nudged, claimed.size) - claimed)
        return level & zero

    def _nudge(self, claim: Claim, units: int, probe: Probe) -> Vector:
        """The claim a few units in the last place away, where its rounding errors differ."""
        subject = self._subject
        if (claim.label, units) not in self._nudged:
            point = subject.point * (1 + units * subject.epsilon)
            self._nudged[claim.label, units] = Reading(claim, subject, point, self._rows)
        return self._nudged[claim.label, units].along(probe)

    def _pursue(self, reading: Reading, probe: Probe, row: Probe) -> list[_Doubt]:
        """Follow a disagreement into the half where it is larger, until one entry is left."""
        unexplained = _Doubt(
            "the differences disagree, but in no entry by more than rounding noise",
            row.positions[0],
            probe,
        )
        if len(self._entries) >= _MOST_SCRUTINIES:
            return [unexplained]
        was_entry = probe.size == row.size == 1

        def excess(probe: Probe, row: Probe, slopes: Slopes) -> float:
            claimed = np.array([reading.entry(probe, row)])
            return _excess(claimed, _project(slopes, [row]), 0)[0]

        while probe.size > 1:
            first, second = probe.halves()
            found = excess(first, row, self._ladder(first).slopes())
            if found < 10 and excess(second, row, self._ladder(second).slopes()) > found:
                first = second
            probe = first
        if row.size > 1:
            slopes = self._ladder(probe).slopes()
            while row.size > 1:
                row = max(row.halves(), key=lambda half: excess(probe, half, slopes))

        key = row.positions[0], probe.positions[0]
        if key not in self._entries:
            self._entries[key] = Entry(self._subject, *key)
        if reason := self._entries[key].judge(reading):
            return [_Doubt(reason, key[0], probe)]
        return [] if was_entry else [unexplained]

    def check_transposition(self) -> None:
        """Check `w · jvp(v) = vjp(w) · v`, which holds at a kink too."""
        forward = next(each for each in self._readings if not each.claim.transposed)
        reverse = next(each for each in self._readings if each.claim.transposed)
        subject = self._subject
        tangent = random_weights(self._random, subject.point.size)
        cotangent = random_weights(self._random, subject.centre.size)

        def in_parts(reading: Reading, vector: Vector) -> Vector:
            """The same product with other rounding errors: scaled, and in two random parts."""
            scale = self._random.uniform(1, 2)
            part = vector * self._random.integers(2, size=len(vector))
            return (reading.apply(scale * part) + reading.apply(scale * (vector - part))) / scale

        left, right = cotangent * forward.apply(tangent), tangent * reverse.apply(cotangent)
        gap = left.sum() - right.sum()
        allowed = subject.epsilon**0.6 * (np.abs(left).sum() + np.abs(right).sum())
        allowed += subject.epsilon  # slopes near 1 may have cancelled, in one mode only
        if not abs(gap) > allowed:
            return
        gaps = [
            cotangent @ in_parts(forward, tangent) - tangent @ in_parts(reverse, cotangent)
            for _ in range(24)
        ]
        allowed += 4 * np.ptp([gap, *gaps])
        if abs(gap) > allowed:
            raise GradientError(
                f"The vjp ({reverse.claim.label}) is not the transpose of the jvp "
                f"({forward.claim.label}). For random vectors v and w,\n"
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


def _excess(claimed: Vector, slopes: Slopes, precision: float) -> Vector:
    """How far each claim is from its slope, in units of what is allowed."""
    gap = np.where(np.isfinite(claimed), np.abs(claimed - slopes.value), np.inf)
    allowed = np.maximum(slopes.error, precision * np.abs(slopes.value))
    return np.where((gap == 0) | np.isinf(allowed), 0, gap / allowed)

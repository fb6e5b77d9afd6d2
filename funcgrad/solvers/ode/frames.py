"""Steps that move with a steep rise of the rate.

At fixed times, the derivatives peak there and then cancel, by more at each order. At times that
keep pace with the rise they stay calm. Any such *frame* gives the same result but for its errors.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...frontend.staging.closure import Closure
from ..support import Array, along, finite_or_zero
from .probe import STILL, Probe
from .stepping import Position

_REACH = 16  # typical steps, within which a marker's zero must lie
_GAIN = 4  # by which a new frame must calm the derivative
_LEAST_BEND = 1e-3  # the part of itself by which a steep rate changes in a typical step


class Frame(NamedTuple):
    lead: Array = STILL  # the first two derivatives of the time, along the probe
    is_moving: Array = np.False_


class Turn(NamedTuple):
    """A change to the frame in which a marker has no derivative. The last marker is the time."""

    is_due: Array
    marker: Array
    speed: Array  # of that marker


def largest(rows: Array, unit: Array) -> Array:
    """The size of each row, in the units of the state's elements."""
    return finite_or_zero(abs(rows) / unit).max(axis=-1)


class Outlook(NamedTuple):
    """The rate and the markers at a step's start."""

    rates: Array  # of the probe's rows
    bend: Array  # the rate's own rate
    speeds: Array
    delays: Array  # until each marker is zero
    shifts: Array  # of the frame's lead, which would keep each marker still

    @staticmethod
    def of(probe: Probe, markers: Closure, at: Position, frame: Frame, rates: Array) -> Outlook:
        point, flow = (at.t, at.y[0]), (1.0, rates[0])
        values, speeds = along(markers, point, flow)
        drifts = probe.slope(markers, at.t, at.y[0], at.y[1], frame.lead[0])[1]
        bend = finite_or_zero(along(probe.rate, point, flow)[1])
        return Outlook(rates, bend, speeds, -values / speeds, -drifts / speeds)

    def _towards(self, scores: Array, is_fit: Array) -> Turn:
        is_fit = is_fit & np.isfinite(scores + self.shifts + self.speeds)
        marker = np.argmin(np.where(is_fit, scores, np.inf))
        return Turn(is_fit.any(), marker, self.speeds[marker])

    def nearest(self, reach: Array) -> Turn:
        """To the next zero, for a rise that comes too suddenly for the derivatives to show it."""
        return self._towards(self.delays / reach, abs(self.delays / reach - 0.5) < 0.5)

    def calmest(self, dy: Array, unit: Array, typical_step: Array) -> Turn:
        """To the marker that moves most like the rate, if the derivative is steep without it."""
        (f, df, _), bend = self.rates, self.bend
        weights = finite_or_zero(bend / unit / largest(bend, unit) / unit)
        is_time = np.arange(len(self.delays)) == len(self.delays) - 1
        is_near = is_time | (abs(self.delays) < _REACH * typical_step)
        turn = self._towards(abs(self.shifts + weights @ df / (weights @ bend)), is_near)
        shift = self.shifts[turn.marker]
        before, after, size, added = largest(np.stack([df, df + shift * bend, dy, shift * f]), unit)
        is_steep = before * typical_step > np.maximum(size, _LEAST_BEND * added)
        return turn._replace(is_due=turn.is_due & is_steep & (_GAIN * after < before))

    def needs(self, frame: Frame, dy: Array, unit: Array, typical_step: Array) -> Array:
        """Whether the derivative would be steep at fixed times."""
        df = self.rates[1]
        moving, fixed, size = largest(np.stack([df, df - frame.lead[0] * self.bend, dy]), unit)
        return (_GAIN * fixed * typical_step > size) & (fixed > 2 * moving)


def turned(
    probe: Probe, markers: Closure, at: Position, frame: Frame, turn: Turn, rates: Array
) -> tuple[Array, Frame]:
    """The probe's rows in another frame. They are those after a step of length zero."""
    (y, dy, ddy), (f, df, _), (dt, ddt) = at.y, rates, frame.lead
    first = -probe.slope(markers, at.t, y, dy, dt)[1][turn.marker] / turn.speed
    dy, dt = dy + first * f, dt + first
    ddy = ddy + first * (df + finite_or_zero(probe.slope(probe.rate, at.t, y, dy, dt)[1]))
    jets = probe.jets(markers, np.stack([dt, ddt]), at.t, np.stack([y, dy, ddy]))
    second = -jets[2, turn.marker] / turn.speed
    is_moving = turn.marker < jets.shape[1] - 1
    return np.stack([y, dy, ddy + second * f]), Frame(np.stack([dt, ddt + second]), is_moving)

"""A relay whose swings have shrunk to the tolerance, so that the steps' errors decide its phase.

The value is still near its threshold. But the derivative is that of the phase, and means nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..support import Array
from .crossings import Crossing

_CLEARLY = 80  # by which a swing must outlast the blur of its end
_MOST_BLURRED = 2  # swings in a row. One is a graze, or a pulse that is narrow in the state


class Swings(NamedTuple):
    """For each switch, its last crossing at which the rate jumped."""

    times: Array
    signs: Array  # of its speed
    blurred: Array  # how many in a row were

    @classmethod
    def none(cls, count: int) -> Swings:
        return cls(np.full(count, np.inf), np.zeros(count), np.zeros(count, np.int64))

    @property
    def are_lost(self) -> Array:
        return np.any(self.blurred > _MOST_BLURRED)

    def after(self, t: Array, crossing: Crossing, is_met: Array) -> Swings:
        sign, is_own = np.sign(crossing.speed), np.arange(len(self.times)) == crossing.switch
        has_turned = is_met & (crossing.blur > 0) & is_own & (self.signs != sign)
        blurred = (self.blurred + 1) * (abs(t - self.times) < _CLEARLY * crossing.blur)
        pairs = zip((t, sign, blurred), self, strict=True)
        return Swings(*(np.where(has_turned, new, old) for new, old in pairs))

"""Logits and entropies. Unlike the other special primitives, these take float32 too."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from ..elementwise import from_above, times, where
from .table import row


def _below_peak(x: Any, peak: Any) -> Any:
    """`x - peak`, but zero where they are the same infinity. The peak counts as a constant."""
    return np.where(x == peak, x.dtype.type(0), x - peak)


def _in_quadrant(x: Any, y: Any, slope: Any) -> Any:
    """Outside it the relative entropy is infinite throughout, and in its corner it jumps."""
    return where((x < 0) | (y < 0) | ((x == 0) & (y == 0)), 0, slope)


below_peak = row(_below_peak, lambda x, peak, _: 1, None)
row(special.logit, lambda x, _: 1 / from_above(x * (1 - x)))
row(special.entr, lambda x, _: where(x < 0, 0, -1 - np.log(x)))
row(
    special.rel_entr,
    lambda x, y, _: _in_quadrant(x, y, np.log(x) - np.log(y) + 1),
    lambda x, y, _: _in_quadrant(x, y, -times(x, 1 / from_above(y))),
)

"""Arrays whose lengths only the run will know: `x[:i]`, `x[x > 0]`, a list that grows.

Programs keep their static shapes. Such an array is held padded to a bound, and a long one is
reduced or assigned by a loop over just its own elements.
"""

from . import rearranging, routines  # noqa: F401 (they register overrides)
from .array import Bounded, to_padded

__all__ = ["Bounded", "to_padded"]

"""`scipy.interpolate`, for traced points, values and knots."""

from . import bsplines, cubics, fitpack, grids, piecewise, tables  # noqa: F401 (for the overrides)

"""The functions of `scipy.linalg` that are reached through SciPy alone."""

from . import decompositions, equations, routines, special_matrices  # noqa: F401 (for overrides)

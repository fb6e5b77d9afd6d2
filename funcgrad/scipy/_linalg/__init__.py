"""The functions of `scipy.linalg` that are reached through SciPy alone."""

from . import decompositions, equations, special_matrices  # noqa: F401 (they register overrides)

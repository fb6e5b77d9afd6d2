"""The distributions of `scipy.stats`."""

from . import continuous, discrete, multivariate  # noqa: F401 (they register families)

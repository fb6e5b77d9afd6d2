"""The convolutions and the recursive filters of `scipy.signal`."""

from . import convolution, recursive  # noqa: F401 (they register overrides)

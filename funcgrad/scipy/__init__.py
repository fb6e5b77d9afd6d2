"""SciPy's functions that NumPy's protocols do not reach, for traced and plain arrays alike."""

from . import linalg

__all__ = ["linalg"]

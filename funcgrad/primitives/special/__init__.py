"""The table of SciPy's special functions: one row each, with its partial derivatives.

It imports `scipy.special`, so it is itself imported only when one of them is traced. Operands are
float64, except in `information`.
"""

from . import bessel, gamma, gaussian, incomplete, information  # noqa: F401 (they add rows)
from .table import SPECIAL

__all__ = ["SPECIAL"]

"""Linear algebra on stacks of float or complex matrices.

No primitive here raises. A singular or indefinite matrix shows in its factors, for a `check`.
"""

from .cholesky import cholesky
from .determinant import determinant, determinant_sign, log_determinant
from .general_eigen import eig, roots
from .lu import Factored, factored, inverse, lu, lu_solve, solve
from .qr import qr
from .spectral import as_pseudoinverse, eigh, svd
from .triangular import triangular_solve

__all__ = [
    "Factored",
    "as_pseudoinverse",
    "cholesky",
    "determinant",
    "determinant_sign",
    "eig",
    "eigh",
    "factored",
    "inverse",
    "log_determinant",
    "lu",
    "lu_solve",
    "qr",
    "roots",
    "solve",
    "svd",
    "triangular_solve",
]

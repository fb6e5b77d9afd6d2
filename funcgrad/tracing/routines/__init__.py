"""NumPy's routines, by topic, written with the functions of the package above.

Importing a module registers its functions.
"""

from .. import elementwise, reductions  # noqa: F401 (the methods of their ufuncs are added here)
from . import (  # noqa: F401
    applying,
    arranging,
    calculus,
    convolution,
    grids,
    histograms,
    matrices,
    missing,
    padding,
    pointwise,
    polynomials,
    quantiles,
    selecting,
    sets,
    sorting,
    statistics,
    ufunc_methods,
)

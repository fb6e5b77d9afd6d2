"""NumPy's functions as compositions of primitives, grouped as NumPy's manual groups them.

Importing a module registers its functions.
"""

from . import (  # noqa: F401
    array_creation,
    building_matrices,
    complex_numbers,
    convolution,
    differences,
    fft,
    functional,
    histograms,
    indexing,
    indexing_routines,
    joining,
    linalg,
    linalg_norms,
    linalg_products,
    mathematical,
    miscellaneous,
    nan_functions,
    numerical_ranges,
    order_statistics,
    padding,
    polynomials,
    rearranging,
    reductions,
    sets,
    shapes,
    sorting,
    statistics,
    ufunc_methods,
)

"""What rewritten code calls in place of `math`, the builtins and NumPy's other callables.

Importing a module registers its overrides.
"""

from . import (  # noqa: F401
    builtin_functions,
    cmath_functions,
    iteration,
    math_functions,
    numpy_functions,
)

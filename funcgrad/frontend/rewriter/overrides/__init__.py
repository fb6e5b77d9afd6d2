"""What rewritten code calls in place of `math`, the builtins and NumPy's other callables.

Importing a module registers its overrides.
"""

from . import builtin_functions, cmath_functions, math_functions, numpy_functions  # noqa: F401

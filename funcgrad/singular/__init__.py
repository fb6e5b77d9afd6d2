"""Derivatives at singular points, where the chain rule meets a pole or a tie.

There the derivative is the limit of the derivatives nearby, if they have one. `watch` finds the
calls that need it, `limits` takes it, and `variants` keeps its cost away from all other calls.
"""

from .differentiated import Differentiated
from .variants import GIVES_UP, Variant, first_variant

__all__ = ["GIVES_UP", "Differentiated", "Variant", "first_variant"]

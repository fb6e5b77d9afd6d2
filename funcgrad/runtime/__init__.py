"""Running programs natively."""

from .disk import clear_cache
from .kernel import Kernel, kernel_for

__all__ = ["Kernel", "clear_cache", "kernel_for"]

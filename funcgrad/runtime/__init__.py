"""Running programs natively."""

from .kernel import Kernel, kernel_for

__all__ = ["Kernel", "kernel_for"]

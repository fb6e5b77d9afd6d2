"""Check derivatives against finite differences, with no tolerance to tune."""

from .checks import check_derivative, check_grads
from .report import GradientError, Report, UndecidedWarning

__all__ = ["GradientError", "Report", "UndecidedWarning", "check_derivative", "check_grads"]

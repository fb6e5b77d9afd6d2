"""The computation graph of a call, with its values, its gradients and the reasons for them."""

from .entry import explain

__all__ = ["explain"]

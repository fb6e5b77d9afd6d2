"""Sparse derivatives: find the pattern, colour it, and fill it from a few batched passes."""

from .derivatives import sparse_hessian, sparse_jacobian

__all__ = ["sparse_hessian", "sparse_jacobian"]

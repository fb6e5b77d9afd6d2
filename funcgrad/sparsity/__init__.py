"""Sparse derivatives: find the pattern, colour it, and fill it from a few batched passes."""

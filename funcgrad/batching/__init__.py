"""Batching: running a program on many inputs at once. Each position in the batch is a lane."""

from .batch import batch_program

__all__ = ["batch_program"]

"""Running a program on many inputs at once, in all lanes or in the active ones."""

from .batch import batch_program

__all__ = ["batch_program"]

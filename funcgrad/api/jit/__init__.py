"""`jit`: one kept program and one kernel for each signature, and the fast path to them."""

from .dispatch import disable_jit, jit

__all__ = ["disable_jit", "jit"]

"""Reads of a loop's carry that the final array can answer, since nothing overwrites them later.

A factorisation or a substitution reads each finished element many times. Reverse mode would put
every one of those reads on a tape, although the loop's result still holds them all.
"""

from .rewriting import reading_final_arrays

__all__ = ["reading_final_arrays"]

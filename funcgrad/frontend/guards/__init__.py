"""Telling whether a kept program is stale, because what its function captured has changed.

Whatever keeps a trace does so like this:

    with watching_reads() as reads:
        staged = stage(fun, ...)
    guard = guard_for(reads, {"fun": fun})
    ...
    if guard.holds():
        guard.pass_on()  # and use `staged` again
"""

from .conditions import Guard
from .dependencies import guard_for

__all__ = ["Guard", "guard_for"]

"""Errors that name the user's line."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import TracingError, current_source

WITHOUT_VALUES = "under jit or vmap, or in the body of a loop such as scan"


class UnhashableError(TracingError):
    """The one refusal that a function may recover from, as a cache does when given an ndarray."""


class IntegerOverflowError(OverflowError):
    """A traced Python int passed 64 bits. No handler is meant for it: Python would not raise."""


def refusal(message: str, kind: type[TracingError] = TracingError) -> TracingError:
    return kind(f"{current_source()}: {message}")


def require_default(name: str, value: Any, *honoured: Any) -> None:
    """Refuse an argument unless it has one of the values that are honoured."""
    if not any(type(value) is type(each) and value == each for each in honoured):
        raise refusal(f"{name}={value!r} is not supported on traced arrays. Leave it out.")


def located(error: Exception) -> Exception:
    """Add the user's line to an error of NumPy's or Python's, keeping its type."""
    line, message = str(current_source()), str(error)
    if line in message or line in getattr(error, "__notes__", ()):
        return error
    if isinstance(error, np.exceptions.AxisError):
        np.exceptions.AxisError.__init__(error, f"{line}: {message}")  # it does not print `args`
    elif error.args == (message,):
        error.args = (f"{line}: {message}",)
    else:
        error.add_note(line)
    return error

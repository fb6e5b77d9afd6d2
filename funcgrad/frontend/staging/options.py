"""Reading the options that pick arguments, such as `argnums` and `static_argnames`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ...ir import current_source


def positions_in(option: str, value: Any) -> tuple[int, ...]:
    """One position or several, as a tuple."""
    items = list(value) if np.iterable(value) else [value]
    if not all(isinstance(k, int | np.integer) and not isinstance(k, bool) for k in items):
        raise TypeError(
            f"{current_source()}: {option} takes the position of an argument, or a tuple of them, "
            f"but got {value!r:.80}."
        )
    return tuple(map(operator.index, items))


def names_in(option: str, value: Any) -> tuple[str, ...]:
    """One parameter's name or several, as a tuple."""
    items = list(value) if np.iterable(value) and not isinstance(value, str) else [value]
    if not all(isinstance(name, str) for name in items):
        raise TypeError(
            f"{current_source()}: {option} takes the name of a parameter, or a tuple of them, but "
            f"got {value!r:.80}."
        )
    return tuple(items)

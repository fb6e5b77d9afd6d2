"""The text of a traced array: its value where that is known, and otherwise its type."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ...ir import ArrayType, has_derivative
from .paths import Shown, current_path
from .text import TracedText, leads_to_raise
from .values import has_slope, value_if_known, visible_value

if TYPE_CHECKING:
    from .array import TracedArray


def _is_count(x: TracedArray) -> bool:
    return x.is_scalar and not has_derivative(x.dtype)


def text_of(x: TracedArray, render: Callable[[Any], str]) -> str:
    """An integer is specialised on, since its text may be a key. A message need not wait."""
    value = visible_value(x.operand) if x.is_live else None
    if value is None and x.is_live and _is_count(x) and not leads_to_raise():
        value = value_if_known(x.operand)
    if value is None:
        return TracedText(_placeholder(x, render), is_known=False)
    text = render(value.item() if x.weak else value[()] if x.is_scalar else value)
    return TracedText(text, is_known=True) if has_slope(x.operand) else text


def _placeholder(x: TracedArray, render: Callable[[Any], str]) -> str:
    """The type. In the message of an exception, the run will put the value in its place."""
    text, path = f"TracedArray({ArrayType(x.shape, x.dtype)})", current_path()
    if path is not None and (path.decisions or path.depth) and x.is_live:
        shown = (lambda value: render(value.item())) if x.weak else render
        path.shown.append(Shown(text, path.trace.adopt(x.operand), shown))
    return text


def repr_of(x: TracedArray) -> str:
    if _is_count(x) or not x.is_live or visible_value(x.operand) is None:
        return text_of(x, repr)
    kind = ArrayType(x.shape, x.dtype)
    # Marked, since the repr of a list is a plain str, from which the numbers could be read.
    show = functools.partial(np.array2string, separator=", ")
    return text_of(x, lambda value: f"TracedArray({kind}, {show(np.asarray(value))})")

"""Following text that shows a traced value, so that no number comes back from it unnoticed."""

from __future__ import annotations

import functools
import io
import numbers
import os
import sys
import warnings
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from ... import tree
from ..tracer.array import TracedArray
from ..tracer.conversion import holds_tracer
from ..tracer.errors import refusal
from ..tracer.overrides import Function, overrides
from ..tracer.state import state
from ..tracer.text import TracedText, derived
from .code_cache import HOOKS

# These parse nothing, or they look at the frame of their caller.
_LEFT_ALONE = frozenset({"dir", "exec", "globals", "len", "locals"})
_WRITERS = frozenset({"print", "writerow", "writerows"})  # which make the text themselves


def built_text(pieces: tuple[str, ...]) -> str:
    """An f-string."""
    text: str = derived("".join(pieces), pieces)
    return text


def formatted(text: Any) -> Any:
    """One field of an f-string."""
    return derived(text, ())


def _as_text(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return formatted(function(*args, **kwargs))


def _string_method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if method.__name__ == "join":
        args = tuple(map(list, args))
    given = tree.leaves((args, kwargs))
    result = method(*args, **kwargs)
    shown = [format(x) for x in given if isinstance(x, TracedArray)]
    return derived(result, given + shown)


def _holds_numbers(value: Any) -> bool:
    return any(
        isinstance(x, numbers.Number | np.ndarray) and not isinstance(x, int)
        for x in tree.leaves(value)
    ) or type(value).__module__.startswith("pandas")


def require_unrelated(source: Any) -> None:
    """Refuse to parse text or a file after a traced value has been written out as text."""
    is_text = isinstance(source, str | bytes | os.PathLike | io.IOBase)
    if is_text and state.path is not None and state.path.has_exported_text:
        raise refusal(
            "this reads numbers from text after a traced value was written out as text, so a "
            "derivative may be lost. Call an external program through pure_callback with a rule, "
            "or write funcgrad.stop_gradient(x) if the text is only a log."
        )


def _refuse_parsing(texts: list[TracedText], args: Any) -> None:
    for text in texts:
        text.refuse()
    if args and not any(isinstance(x, np.ndarray) for x in args):
        require_unrelated(args[0])


def _call(function: Any, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = tree.leaves((args, kwargs))
    texts = [x for x in given if type(x) is TracedText]
    if original is eval and len(args) == 1:
        frame = sys._getframe(1)
        args = *args, frame.f_globals, frame.f_locals
    try:
        result = function(*args, **kwargs)
    except (ArithmeticError, NameError, SyntaxError, ValueError):  # it may have met a stand-in
        _refuse_parsing([x for x in texts if not x.is_known], args)
        raise
    if _holds_numbers(result):
        _refuse_parsing(texts, args)
    is_written = texts or (original.__name__ in _WRITERS and holds_tracer(given))
    target = kwargs.get("file") if original is print else getattr(original, "__self__", original)
    if is_written and state.path and not isinstance(result, str):
        state.path.has_exported_text |= not any(target is x for x in (None, sys.stdout, sys.stderr))
    return derived(result, texts)


def following_text(function: Any, original: Any) -> Any:
    """`function`, which stands for a library's callable, made to keep track of traced text."""
    if any(original is each for each in (ascii, format, repr, str)):
        return functools.partial(_as_text, function)
    is_builtin = type(original) is BuiltinFunctionType
    owner, name = (original.__self__, original.__name__) if is_builtin else (None, "")
    if type(owner) is str and name in ("format", "format_map", "join", "replace"):
        return functools.partial(_string_method, function)
    if name not in _WRITERS and (state.path is None or not state.path.has_text):
        return function
    module = getattr(original, "__module__", None) or ""
    is_error = isinstance(original, type) and issubclass(original, BaseException)
    is_harmless = (
        isinstance(owner, list | dict | set)
        or (module == "builtins" and (name in _LEFT_ALONE or isinstance(original, type)))
        or module.startswith(("logging", "funcgrad."))
        or not hasattr(original, "__name__")
    )
    return function if is_error or is_harmless else functools.partial(_call, function, original)


@overrides(warnings.warn, when="called")
def _warn(
    original: Function, message: Any, category: Any = None, stacklevel: int = 1, **options: Any
) -> None:
    """Python's own looks the message up in a dict."""
    text = message.plain() if type(message) is TracedText else message
    original(text, category, stacklevel + 1, **options)


HOOKS.update(built_text=built_text, formatted=formatted)

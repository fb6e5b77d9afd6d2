"""`with` blocks that may swallow an exception, or that turn NumPy's warnings into exceptions."""

from __future__ import annotations

import contextlib
import dis
import warnings
from typing import Any

from ..guards.libraries import is_users
from ..tracer.except_clauses import may_catch
from ..tracer.handlers import Catcher
from ..tracer.state import state
from .code_cache import HOOKS
from .flow.with_blocks import Scoped


def _may_return_true(function: Any) -> bool:
    value: Any = True
    for each in dis.get_instructions(function):
        is_constant = "CONST" in each.opname
        if each.opname.startswith("RETURN") and (each.argval if is_constant else value):
            return True
        value = each.argval if is_constant else True
    return False


def _catcher(manager: Any) -> Catcher | None:
    """What tells whether the manager swallows a class of exceptions, unless it never does."""
    if isinstance(manager, contextlib.suppress):
        return lambda kind: bool(manager.__exit__(kind, kind.__new__(kind), None))
    if type(manager).__module__ == "contextlib" and hasattr(manager, "gen"):
        return lambda kind: manager.gen.gi_frame and may_catch(manager.gen.gi_frame, kind)
    leave = getattr(type(manager), "__exit__", None)
    return (lambda kind: True) if is_users(leave) and _may_return_true(leave) else None


class _Watched:
    """Stands for a context manager. Newer Pythons get each method from another of these."""

    def __init__(self, manager: Any, catcher: Catcher | None) -> None:
        self._manager, self._catcher = manager, catcher

    def __enter__(self) -> Any:
        result = self._manager.__enter__()
        if self._catcher is None:
            state.warning_blocks += 1
        elif state.handlers is not None:
            state.handlers.managers.append(self._catcher)
        return result

    def __exit__(self, *exception: Any) -> Any:
        if self._catcher is None:
            state.warning_blocks -= 1
        elif state.handlers is not None:
            del state.handlers.managers[-1:]
        return self._manager.__exit__(*exception)


def context_manager(manager: Any) -> Any:
    if state.handlers is None:
        return manager
    catcher = _catcher(manager)
    is_watched = catcher is not None or isinstance(manager, warnings.catch_warnings)
    if not hasattr(type(manager), "__enter__") or not hasattr(type(manager), "__exit__"):
        return manager  # for Python's error
    return Scoped(_Watched(manager, catcher) if is_watched else manager, manager)


HOOKS.update(context_manager=context_manager)

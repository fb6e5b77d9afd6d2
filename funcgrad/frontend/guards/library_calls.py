"""Logging a call of code that has no hooks."""

from __future__ import annotations

import functools
import os
import random
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ..tracer.array import TracedArray
from ..tracer.overrides import find_override, method_override
from ..tracer.ownership import is_any_superseded
from ..tracer.state import state
from .accesses import note_derived, note_exposed, note_iterated, note_tree
from .exposure import INERT, expose, watch_global_generator
from .libraries import is_closure, is_generator, is_global_generator, is_users
from .live import as_live
from .log import Log
from .places import Pickled
from .purity import Reach, asks_the_system, may_draw, origin_of, reach_of
from .superseded import require_sound

Function = Callable[..., Any]

_NUMERICAL = ("numpy", "scipy", "sklearn")
_STATELESS = (ModuleType, FunctionType, np.ufunc, type(np.sum))
_NO_VIEW = ("ndim", "shape", "size", "_like")


def logged(callee: Any, target: Function) -> Function:
    """`target`, which stands in for a library's `callee`, reporting to the logs that are active."""
    if is_any_superseded() and origin_of(callee)[0].startswith(_NUMERICAL):
        target = functools.partial(_on_sound_arrays, callee, target)
    logs = [log for log in state.logs if log.follows_calls]
    if not logs:
        return target
    module, name = origin_of(callee)
    reach = reach_of(module, name)
    if reach is Reach.ANYTHING:
        _note_effect(logs, callee)
    for log in logs if reach is Reach.FILES else ():
        log.note_unwatched(f"calls {_label(callee)}, which looks at files")
    if reach in (Reach.NOTHING, Reach.ANYTHING):
        return target  # as it is, since some of these look at their caller's frame
    return functools.partial(_REPORTERS[reach], logs, callee, target)


def _on_sound_arrays(callee: Any, target: Function, /, *args: Any, **kwargs: Any) -> Any:
    if find_override(callee, "called") is None:  # else the user's functions will run with hooks
        require_sound(getattr(callee, "__self__", None), *args, *kwargs.values())
    return target(*args, **kwargs)


def _label(callee: Any) -> str:
    module, name = origin_of(callee)
    return name if module in ("builtins", "io") else f"{module.partition('._')[0]}.{name}"


def _note_effect(logs: list[Log], callee: Any) -> None:
    for log in logs:
        log.note_effect(f"calls {_label(callee)}, which may answer differently each time")


def _owner(callee: Any) -> Any:
    """The object whose state a call uses besides its arguments."""
    owner = getattr(callee, "__self__", callee)
    is_stateless = isinstance(owner, _STATELESS) and not is_closure(owner)
    return None if is_stateless else owner


def _on_items(logs: list[Log], callee: Any, target: Function, /, *args: Any, **kwargs: Any) -> Any:
    given = [*args, *kwargs.values()]
    for value in given:
        if callee is dict:  # which takes pairs apart
            note_tree(value)
        if not (callable(value) and callee is map) and not isinstance(value, type):
            note_iterated(value)
    return target(*args, **kwargs)


def _on_trees(logs: list[Log], callee: Any, target: Function, /, *args: Any, **kwargs: Any) -> Any:
    note_tree((args, kwargs))
    return target(*args, **kwargs)


def _on_layout(logs: list[Log], callee: Any, target: Function, /, *args: Any, **kwargs: Any) -> Any:
    owner = _owner(callee)
    array, *rest = (owner, *args) if isinstance(owner, np.ndarray | np.generic) else args or [None]
    if type(array) is not np.ndarray:
        return _on_arguments(logs, callee, target, *args, **kwargs)
    note_exposed(*rest, *kwargs.values())
    result = [target(*args, **kwargs)]
    if not callee.__name__.endswith(_NO_VIEW):
        note_derived(array, result[0])
    return result.pop()


def _on_arguments(
    logs: list[Log], callee: Any, target: Function, /, *args: Any, **kwargs: Any
) -> Any:
    module, name = origin_of(callee)
    if asks_the_system(callee, args, kwargs):
        _note_effect(logs, callee)
    owner = _owner(callee)
    if _takes_operands(callee, module, args):
        args, live = tuple(map(as_live, args)), as_live(owner)
        if live is not owner:
            owner, target = live, getattr(live, name)
    # Our own functions and overrides run the user's with hooks, so there is no need to guess.
    has_hooks = module.startswith("funcgrad") or find_override(callee, "called") is not None
    given = [*args, *kwargs.values()]
    functions = [x for x in given if has_hooks and is_users(getattr(x, "__func__", x))]
    given = [x for x in given if not any(x is function for function in functions)]
    for log in logs:
        if may_draw(module, name):
            watch_global_generator(log)
        if name == "getenv":
            log.mark("os.environ", os.environ)
            expose(log, os.environ)
        elif not is_global_generator(owner):  # see `note_draw`
            expose(log, owner)
        expose(log, *given)
    calls_back = not has_hooks and not INERT.issuperset(map(type, given))
    for log in logs:
        log.unhooked_calls += calls_back
    try:
        return target(*args, **kwargs)
    finally:
        for log in logs:
            log.unhooked_calls -= calls_back
            expose(log, *(x for x in functions if id(getattr(x, "__func__", x)) not in log.called))


_GLOBAL = frozenset({"get_bit_generator", "ranf", "sample", "seed", "set_bit_generator"})
"""The functions of `np.random` that are not methods of its global generator."""


def note_draw(function: Any) -> None:
    """A source of random numbers is about to be used. Every log must be able to undo that."""
    source = getattr(function, "__self__", None)
    if function.__name__ in _GLOBAL and not is_generator(source):
        source = np.random.random.__self__  # type: ignore[attr-defined]
    if not is_generator(source) or isinstance(source, random.SystemRandom):
        return
    is_global = is_global_generator(source)
    label = f"the state of {'random' if isinstance(source, random.Random) else 'np.random'}"
    for log in state.logs:
        if (name := label if is_global else log.name_of(source)) is not None:
            log.watch(id(source), Pickled, name, source).is_read = True


def _takes_operands(callee: Any, module: str, args: tuple[Any, ...]) -> bool:
    """Whether the call is traced, and gains nothing from knowing its other arrays in advance.

    A factorisation does: that of a constant is done once, while compiling.
    """
    is_method = module == "funcgrad.frontend.tracer.array"
    if not is_method and not any(map(_forces_tracing, args)):
        return False
    if "linalg" in module or "linalg" in str(getattr(callee, "__module__", "")):
        return False
    if module == "scipy.stats._distn_infrastructure":
        return method_override(callee) is not None
    is_numpys = module.partition(".")[0] == "numpy"
    is_traced = is_numpys and (type(_owner(callee)) is np.ndarray or find_override(callee))
    return is_method or bool(is_traced)


def _forces_tracing(value: Any) -> bool:
    """A traced integer does not, since it may be taken for a shape."""
    return type(value) is TracedArray and not (value.is_scalar and value.dtype.kind in "iu")


_REPORTERS = {
    Reach.ITEMS: _on_items,
    Reach.TREES: _on_trees,
    Reach.LAYOUT: _on_layout,
    Reach.ARGUMENTS: _on_arguments,
    Reach.FILES: _on_arguments,
}

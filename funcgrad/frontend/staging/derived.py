"""Attributes that a dataclass computes from its fields, through which derivatives must flow."""

from __future__ import annotations

import dataclasses
import dis
import functools
from typing import Any

import numpy as np

from ... import primitives as p
from ... import tree
from ...ir import TracingError, Var, current_source, has_derivative
from ..guards import Log
from ..guards.libraries import is_users
from ..rewriter import rewritten
from ..tracer import TracedArray, to_operand
from .copies import opened_once

_FIX = "Make it a property, or build the object anew, as dataclasses.replace does."


def rederive(traced: Any, given: Any) -> None:
    """In the traced copy of a tree, compute again what its dataclasses derived from their fields.

    Such an attribute is a leaf like any other, so its fields would else get none of its slope.
    """
    children, structure = opened_once(traced)
    if structure.kind is None:
        return
    for child, original in zip(children, opened_once(given)[0], strict=False):
        if not isinstance(child, TracedArray):
            rederive(child, original)
    if dataclasses.is_dataclass(traced) and (names := _derived_names(traced, structure.keys)):
        fresh = _rebuilt(traced, given, names)
        for name, value in fresh.items():
            if any(map(_has_slope, tree.leaves(value))):
                _require_current(f"{type(traced).__name__}.{name}", getattr(traced, name), value)
                object.__setattr__(traced, name, value)


def _derived_names(instance: Any, present: Any) -> list[str]:
    """Those that are no arguments of the constructor, or that `__post_init__` only assigns."""
    given = {field.name for field in dataclasses.fields(instance) if field.init}
    hook = getattr(type(instance), "__post_init__", None)
    given -= _only_assigned(hook.__code__) if is_users(hook) else set()
    return [name for name in present if name not in given]


@functools.lru_cache(maxsize=256)
def _only_assigned(code: Any) -> set[str]:
    """The attributes that code assigns before it reads them."""
    first: dict[str, str] = {}
    for each in dis.get_instructions(code):
        if each.opname in ("LOAD_ATTR", "STORE_ATTR"):
            first.setdefault(each.argval, each.opname)
    return {name for name, opname in first.items() if opname == "STORE_ATTR"}


def _rebuilt(traced: Any, given: Any, names: list[str]) -> dict[str, Any]:
    """These attributes of a new instance with the same fields. What else that does is undone."""
    kind: Any = type(traced)
    fields = {x.name: getattr(traced, x.name) for x in dataclasses.fields(kind) if x.init}
    counts = {name: x for name in fields if _is_int(x := getattr(given, name))}
    cached = [x for x in names if isinstance(getattr(kind, x, None), functools.cached_property)]
    with Log().active() as log:
        try:
            fresh = _constructed(kind, fields, counts)
            found = {x: getattr(fresh, x) for x in names if x not in cached and hasattr(fresh, x)}
            return found | {name: rewritten(getattr(kind, name).func)(fresh) for name in cached}
        except Exception as error:
            raise TracingError(
                f"{current_source()}: {kind.__name__}.{names[0]} may depend on the other fields, "
                f"but building the object again to find out how raised {error!r}. Make it a "
                "property if it does, and an ordinary field if not."
            ) from error
        finally:
            log.undo()


def _constructed(kind: Any, fields: dict[str, Any], counts: dict[str, Any]) -> Any:
    try:
        return rewritten(kind)(**fields)
    except TypeError:  # an int is differentiated as a float, which will not do for a shape
        if not counts:
            raise
        return rewritten(kind)(**fields | counts)


def _is_int(value: Any) -> bool:
    return value.dtype.kind == "i" if isinstance(value, TracedArray) else type(value) is int


def _has_slope(leaf: Any) -> bool:
    is_traced = isinstance(leaf, TracedArray) and isinstance(leaf.operand, Var)
    return is_traced and has_derivative(leaf.dtype)


def _require_current(label: str, stored: Any, fresh: Any) -> None:
    """The function would use the stored value, so it has to be what the fields give."""
    message = f"{label} is computed from other fields, but does not match their values. {_FIX}"
    olds, news = tree.leaves(stored), tree.leaves(fresh)
    if [np.shape(x) for x in olds] != [np.shape(x) for x in news]:
        raise TracingError(f"{current_source()}: {message}")
    for old, new in zip(olds, news, strict=True):
        size = np.max(np.abs(old), initial=0)
        allowed = np.sqrt(np.finfo(old.dtype).eps) * size  # the two may round differently
        p.check(to_operand(~np.any(np.abs(old - new) > allowed)), TracingError, message)
